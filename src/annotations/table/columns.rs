//! What each column of a table means.

use std::collections::{HashMap, HashSet};

use super::axes::{self, Axes, key, napari_axes};
use super::rows::Row;
use crate::Result;
use crate::annotations::locate::is_photo_name;
use crate::annotations::values::{number, whole};

// Titles are compared in lower case, with only their letters and digits. The first that is there counts.
const PHOTO_TITLES: &str = "image photo file filename imagename imagefile imagepath filepath path img \
    picture photoname imageid photoid imgid video videoname specimen specimenid";
const FOLDER_TITLES: &str = "folder directory dir video videoname";
const FRAME_TITLES: &str = "frame frameidx frameindex framenumber frameid slice page plane";
const TRACK_TITLES: &str = "track trackid individual individuals animal animalid";
const OBJECT_TITLES: &str = "object objectid instance instanceid annotationid person personid";
/// These tell objects apart only in a table whose keypoint names repeat. Elsewhere they are notes.
const GROUP_TITLES: &str = "id group groupid subject sample";
const NAME_TITLES: &str = "name label keypoint landmark part point bodypart node joint keypointname \
    landmarkname pointname";
const CONFIDENCE_TITLES: &str = "confidence score likelihood conf";
const FLAG_TITLES: [(&str, Flag); 5] = [
    ("visibility vis v", Flag::Coco),
    ("visible isvisible", Flag::Visible),
    ("occluded hidden", Flag::Occluded),
    ("present valid labelled labeled", Flag::Present),
    ("missing absent", Flag::Missing),
];

/// What a column of flags says of a keypoint.
#[derive(Clone, Copy)]
pub enum Flag {
    /// 0 is unlabelled, 1 occluded and 2 visible.
    Coco,
    Visible,
    Occluded,
    Present,
    Missing,
}

/// The columns of one keypoint.
pub struct KeypointColumns {
    pub axes: Axes,
    pub flags: Vec<(usize, Flag)>,
    pub confidence: Option<usize>,
}

/// Each field is the index of a column, if the table has one for that purpose.
pub struct Columns {
    /// One in a long table. One for each keypoint in a wide table.
    pub keypoints: Vec<KeypointColumns>,
    pub is_wide: bool,
    pub photo: Option<usize>,
    pub folder: Option<usize>,
    pub frame: Option<usize>,
    pub track: Option<usize>,
    pub object: Option<usize>,
    pub category: Option<usize>,
    /// The keypoint's name, in a long table.
    pub name: Option<usize>,
    pub unit: Option<usize>,
    pub size: Option<(usize, usize)>,
}

/// A table's columns by their titles, and its rows of data.
struct Table<'a> {
    titles: &'a [String],
    by_key: HashMap<String, Vec<usize>>,
    rows: &'a [&'a Row],
}

impl Columns {
    pub fn new(titles: &[String], rows: &[&Row]) -> Result<Self> {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (column, title) in titles.iter().enumerate() {
            by_key.entry(key(title)).or_default().push(column);
        }
        let table = Table { titles, by_key, rows };
        if table.titled("shapetype").is_some() && !napari_axes(titles).is_empty() {
            return Err(invalid!("it is napari's Shapes layer; save a Points layer"));
        }
        // pandas and R rename a second `x` to `x.1`.
        if titles.iter().filter(|title| matches!(title.as_str(), "x" | "X" | "x.1" | "X.1")).count()
            > 1
        {
            return Err(invalid!(
                "several of its columns are titled x; put each keypoint's name in its titles, as in `nose_x` and `nose_y`"
            ));
        }
        let positions = axes::find(titles);
        let photo = table.photo_column(positions.len() > 1);
        let frame = table.frame_column()?;
        let track = table.titled(TRACK_TITLES);
        let titled_name = table.titled_all(NAME_TITLES).find(|&column| Some(column) != photo);
        let mut object = table.titled(OBJECT_TITLES).or(track);
        // One pair of columns, such as `nose_x` and `nose_y`, is a keypoint if each row is an object.
        let is_wide = match &positions[..] {
            [only] => {
                !only.name.is_empty()
                    && photo.is_some()
                    && titled_name.is_none()
                    && table.rows_differ(&[photo, frame, object])
            }
            _ => true,
        };
        let name =
            if is_wide { None } else { table.name_column(titled_name, [photo, frame, object]) };
        if object.is_none() && name.is_some() && !table.rows_differ(&[photo, frame, name]) {
            let tells_apart = |&column: &usize| {
                !table.rows_differ(&[photo, frame, Some(column)])
                    && table.rows_differ(&[photo, frame, name, Some(column)])
            };
            object = table.titled_all(GROUP_TITLES).find(tells_apart);
        }
        Ok(Self {
            keypoints: positions.into_iter().map(|axes| table.keypoint(axes, is_wide)).collect(),
            is_wide,
            photo,
            folder: table.titled_all(FOLDER_TITLES).find(|&column| Some(column) != photo),
            frame,
            track,
            object,
            category: table.titled("category").filter(|_| is_wide || object.is_some()),
            name,
            unit: table.titled("unit units"),
            size: table.titled("imagewidth").zip(table.titled("imageheight")),
        })
    }
}

impl Table<'_> {
    /// The columns that have one of these titles, in the titles' order.
    fn titled_all(&self, titles: &'static str) -> impl Iterator<Item = usize> {
        titles.split_whitespace().filter_map(|title| self.by_key.get(title)).flatten().copied()
    }

    fn titled(&self, titles: &'static str) -> Option<usize> {
        self.titled_all(titles).next()
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.cell(column))
    }

    fn varies(&self, column: usize) -> bool {
        self.cells(column).any(|cell| Some(cell) != self.cells(column).next())
    }

    /// Whether no two rows agree in all of these columns.
    fn rows_differ(&self, columns: &[Option<usize>]) -> bool {
        let mut seen = HashSet::new();
        self.rows.iter().all(|row| {
            seen.insert(Vec::from_iter(columns.iter().flatten().map(|&column| row.cell(column))))
        })
    }

    /// A column of photos' file names, whatever its title, or else a column whose title says so.
    fn photo_column(&self, is_wide: bool) -> Option<usize> {
        let holds_file_names = |&column: &usize| {
            let first = self.cells(column).find(|cell| !cell.is_empty());
            first.is_some_and(|cell| is_photo_name(photo_name(cell)))
        };
        // ImageJ's first column has no title, and its `Label` is the picture's title on every row.
        let is_imagej_label = |&column: &usize| {
            let mut pictures = self.cells(column).map(|cell| cell.split(':').next());
            self.titles[0].is_empty()
                && self.titles[column] == "Label"
                && pictures.next() == pictures.next()
        };
        let is_text =
            |&column: &usize| self.cells(column).any(|it| !it.is_empty() && number(it).is_none());
        let mut by_contents = self.titled_all(PHOTO_TITLES).chain(0..self.titles.len());
        by_contents
            .find(holds_file_names)
            .or(self.titled(PHOTO_TITLES))
            .or(self.titled_all("frame").find(is_text))
            .or(self.titled_all("label").find(is_imagej_label))
            .or(self.titled("id name sample").filter(|_| is_wide))
    }

    /// The column that numbers the frames of a video or the slices of a stack.
    fn frame_column(&self) -> Result<Option<usize>> {
        let is_count = |&column: &usize| {
            self.cells(column).all(|it| it.is_empty() || number(it).and_then(whole).is_some())
        };
        let mut columns = Vec::from_iter(self.titled_all(FRAME_TITLES).filter(is_count));
        let constant = columns.first().copied();
        // A `z` of whole numbers counts slices. Any other is a depth, which does not move a point on the photo.
        columns.extend(self.titled_all("z").filter(is_count));
        columns.extend(napari_axes(self.titles).into_iter().rev().skip(2));
        columns.retain(|&column| self.varies(column));
        match columns[..] {
            [] => Ok(constant),
            [column] => Ok(Some(column)),
            [first, second, ..] => Err(invalid!(
                "its rows differ in both `{:.40}` and `{:.40}`; save each picture as a photo, and name that photo in an `image` column",
                self.titles[first],
                self.titles[second]
            )),
        }
    }

    /// The column whose title says so, or else the first of words that differ within each object.
    fn name_column(
        &self,
        titled: Option<usize>,
        [photo, frame, object]: [Option<usize>; 3],
    ) -> Option<usize> {
        let has_one_row_each = self.rows_differ(&[photo, frame, object]);
        let holds_names = |&column: &usize| {
            ![photo, frame, object].contains(&Some(column))
                && self.titled_all("unit units category").all(|other| other != column)
                && self.cells(column).all(|cell| !cell.is_empty() && number(cell).is_none())
                && self.rows_differ(&[photo, frame, object, Some(column)])
        };
        titled
            .filter(|&column| has_one_row_each || self.varies(column))
            .or_else(|| (0..self.titles.len()).find(holds_names))
    }

    /// In a wide table, a keypoint's other columns have its name before or after their own.
    fn keypoint(&self, axes: Axes, is_wide: bool) -> KeypointColumns {
        let name = if is_wide { key(&axes.name) } else { String::new() };
        let column = |titles: &str| {
            let keys = titles
                .split_whitespace()
                .flat_map(|it| [format!("{name}{it}"), format!("{it}{name}")]);
            let columns = keys.filter_map(|key| self.by_key.get(&key)).flatten().copied();
            // Names such as "A" and "a" have one key, so the nearest column after x is the keypoint's own.
            columns.min_by_key(|&column| if is_wide { column.wrapping_sub(axes.x) } else { 0 })
        };
        let flags = FLAG_TITLES.iter().filter_map(|&(titles, flag)| Some((column(titles)?, flag)));
        KeypointColumns { flags: flags.collect(), confidence: column(CONFIDENCE_TITLES), axes }
    }
}

/// ImageJ joins the picture's title, the selection's name and the slice's label with colons.
pub fn photo_name(cell: &str) -> &str {
    let is_path = cell.contains(['/', '\\']);
    cell.rsplit(':').find(|part| !is_path && is_photo_name(part)).unwrap_or(cell)
}
