//! The XML file of dlib's imglab: `<image>`s with `<box>`es, whose `<part>`s are the keypoints.

use roxmltree::{Document, Node};

use super::parsed::{NamedKeypoints, Parsed};
use super::values::{number, optional_number, position, size, sized_box};
use super::{Format, Keypoint, Object};
use crate::Result;
use crate::scene::Rect;

pub fn parse(text: &str, parsed: &mut Parsed) -> Result<()> {
    let document = Document::parse(text.trim_start())
        .map_err(|error| invalid!("it is not valid XML: {:.200}", error.to_string()))?;
    let root = document.root_element();
    match root.tag_name().name() {
        "dataset" => {}
        "annotations" => {
            return Err(invalid!("CVAT's own XML is not read; export as COCO Keypoints"));
        }
        "CellCounter_Marker_File" => {
            return Err(invalid!(
                "Cell Counter's XML is not read; choose Measure, and save the results as CSV"
            ));
        }
        _ => return Err(invalid!("the only XML that is read is dlib's, which is a <dataset>")),
    }
    parsed.set_format(Format::Dlib);
    for image in children(root, "images").flat_map(|images| children(images, "image")) {
        let Some(file) = image.attribute("file") else {
            parsed.add_problem("an <image> has no `file`");
            continue;
        };
        let entry = parsed.entry(Some(file), None);
        let stated_size = size(attribute(image, "width"), attribute(image, "height"));
        parsed.entries[entry].photo.size = stated_size;
        for (index, node) in children(image, "box").enumerate() {
            if attribute(node, "ignore").is_some_and(|flag| flag != 0.0) {
                continue;
            }
            let label = children(node, "label").find_map(|label| label.text()).map(str::trim);
            let object = Object { bbox: bbox(node), ..Object::default() };
            match parts(node) {
                Ok(keypoints) => parsed.add_named(entry, label, keypoints, object),
                Err(error) => {
                    parsed.add_bad_object(entry, &format!("box {} of {file}", index + 1), &error);
                }
            }
        }
    }
    Ok(())
}

fn parts(object: Node) -> Result<NamedKeypoints> {
    let part = |node: Node| {
        let coordinate = |axis| optional_number(node.attribute(axis).unwrap_or_default());
        let position = position(coordinate("x")?, coordinate("y")?)?;
        let name = node.attribute("name").unwrap_or_default().trim().to_owned();
        Ok((name, position.map(Keypoint::visible)))
    };
    children(object, "part").map(part).collect()
}

fn bbox(node: Node) -> Option<Rect> {
    let [left, top, width, height] =
        ["left", "top", "width", "height"].map(|name| attribute(node, name));
    sized_box([left?, top?, width?, height?])
}

/// The elements directly inside `node` that have this tag.
pub fn children<'a, 'input>(
    node: Node<'a, 'input>,
    tag: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

fn attribute(node: Node, name: &str) -> Option<f64> {
    node.attribute(name).and_then(number)
}
