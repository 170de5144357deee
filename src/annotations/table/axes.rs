//! Finding the x and y columns in a header, and their unit.

use std::collections::HashMap;
use std::ops::Range;

use crate::Result;
use crate::annotations::values::quoted;

/// After an axis, as in `x_error`, these words show that a column is not a position.
const OTHER_QUANTITIES: [&str; 14] = [
    "visibility",
    "confidence",
    "error",
    "err",
    "std",
    "sd",
    "min",
    "max",
    "offset",
    "scale",
    "size",
    "speed",
    "velocity",
    "resolution",
];
const PHYSICAL_UNITS: &str = "m cm mm um µm μm nm in inch inches micron microns micrometer \
    micrometers micrometre micrometres millimeter millimeters millimetre millimetres centimeter \
    centimeters centimetre centimetres meter meters metre metres pt deg degrees";

/// What a column's numbers count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Pixels,
    PixelsFromBottom,
    Percent,
    Fraction,
    /// A length on the specimen, which cannot be turned into pixels without the calibration.
    Physical,
}

impl Unit {
    pub fn of(word: &str) -> Option<Self> {
        let word = word.trim().to_lowercase();
        match word.as_str() {
            "px" | "pix" | "pixel" | "pixels" => Some(Self::Pixels),
            "up" => Some(Self::PixelsFromBottom),
            "%" | "pct" | "percent" | "percentage" => Some(Self::Percent),
            "norm" | "normalised" | "normalized" | "fraction" | "0-1" => Some(Self::Fraction),
            _ => PHYSICAL_UNITS.split_whitespace().any(|it| it == word).then_some(Self::Physical),
        }
    }

    /// Refuses a physical unit. `source` is the title or cell that states it.
    pub fn check(self, source: &str) -> Result<Self> {
        if self != Self::Physical {
            return Ok(self);
        }
        Err(invalid!(
            "its positions are in a unit of length ({}), and not in pixels; divide them by the size of a pixel, or export them without the calibration",
            quoted(source)
        ))
    }
}

/// The two columns of one position.
#[derive(Clone, Debug)]
pub struct Axes {
    /// What the titles say besides the axis and the unit: "nose" for `nose_x`, and nothing for `X (px)`.
    pub name: String,
    pub x: usize,
    pub y: usize,
    /// The units that the two titles state.
    pub units: [Option<Unit>; 2],
}

/// A title that has the word x or y.
struct AxisTitle {
    column: usize,
    is_x: bool,
    name: String,
    unit: Option<Unit>,
    is_other_quantity: bool,
}

pub fn names_axes(titles: &[String]) -> bool {
    !find(titles).is_empty()
}

/// The columns of each position that a row holds. Plain `x` and `y` are the only position if they
/// are there. Otherwise every pair such as `nose_x` and `nose_y`, or `X1` and `Y1`, is one.
pub fn find(titles: &[String]) -> Vec<Axes> {
    let parsed = titles.iter().enumerate().filter_map(|(column, title)| parse(column, title));
    let (xs, ys): (Vec<AxisTitle>, Vec<AxisTitle>) = parsed.partition(|title| title.is_x);
    let join = |x: &AxisTitle, y: &AxisTitle| Axes {
        name: x.name.clone(),
        x: x.column,
        y: y.column,
        units: [x.unit, y.unit],
    };
    let mut unpaired = HashMap::<_, Vec<_>>::new();
    for y in ys.iter().rev() {
        unpaired.entry(y.name.to_lowercase()).or_default().push(y);
    }
    let positions = xs.iter().filter(|x| !x.is_other_quantity);
    let pairs =
        positions.filter_map(|x| Some(join(x, unpaired.get_mut(&x.name.to_lowercase())?.pop()?)));
    let pairs = Vec::from_iter(pairs);
    // Of `x (mm)` and `x (px)`, the pixels are taken.
    let plain = pairs.iter().filter(|axes| axes.name.is_empty());
    match (plain.min_by_key(|axes| axes.units[0] != Some(Unit::Pixels)), &xs[..], &ys[..]) {
        (Some(axes), ..) => vec![axes.clone()],
        _ if !pairs.is_empty() => pairs,
        (None, [x], [y]) => vec![Axes { name: String::new(), ..join(x, y) }],
        _ => Vec::from_iter(under_other_names(titles)),
    }
}

/// napari's last two axes, a pixel's row and column, or ImageJ's centre of mass.
fn under_other_names(titles: &[String]) -> Option<Axes> {
    let column = |name: &str| titles.iter().position(|title| title.eq_ignore_ascii_case(name));
    let columns = match napari_axes(titles)[..] {
        [.., y, x] => Some((x, y)),
        // In a wider table, `row` and `column` are likelier a well's place on a plate.
        _ => column("col").or(column("column")).zip(column("row")).filter(|_| titles.len() <= 3),
    };
    let (x, y) = columns.or(column("xm").zip(column("ym"))).or(column("cx").zip(column("cy")))?;
    Some(Axes { name: String::new(), x, y, units: [None; 2] })
}

/// The columns `axis-0`, `axis-1` and so on, in the order of their numbers.
pub fn napari_axes(titles: &[String]) -> Vec<usize> {
    let column = |axis: usize| titles.iter().position(|title| key(title) == format!("axis{axis}"));
    (0..8).map_while(column).collect()
}

/// A title in lower case and with only its letters and digits, so that `File name` is "filename".
pub fn key(title: &str) -> String {
    title.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn parse(column: usize, title: &str) -> Option<AxisTitle> {
    let in_brackets = title.strip_suffix([')', ']']).and_then(|open| open.rsplit_once(['(', '[']));
    let (title, bracketed) = in_brackets.unwrap_or((title, ""));
    let words = words(title);
    let axis =
        words.iter().rfind(|word| matches!(&title[(*word).clone()], "x" | "X" | "y" | "Y"))?;
    let is_separator = |c: char| matches!(c, ' ' | '_' | '.' | '-' | ':' | '/');
    let before = title[..axis.start].strip_suffix(is_separator).unwrap_or(&title[..axis.start]);
    let after = title[axis.end..].trim_matches(is_separator);

    let in_unit = |text: &str| Unit::of(text.strip_prefix("in ").unwrap_or(text));
    let unit_after = in_unit(after);
    let after = if unit_after.is_some() { "" } else { after };
    let name = if before.is_empty() || after.is_empty() {
        [before, after].concat()
    } else {
        format!("{before} {after}")
    };
    let is_box = matches!(key(&name).as_str(), "box" | "bbox");
    Some(AxisTitle {
        column,
        is_x: title[axis.clone()].eq_ignore_ascii_case("x"),
        unit: unit_after.or(in_unit(bracketed)),
        is_other_quantity: is_box || OTHER_QUANTITIES.contains(&key(after).as_str()),
        name,
    })
}

/// Where a title's words are. `noseX` and `X1` are two words each.
fn words(title: &str) -> Vec<Range<usize>> {
    let mut words = Vec::<Range<usize>>::new();
    let mut previous = ' ';
    for (index, letter) in title.char_indices() {
        let continues = previous.is_alphanumeric()
            && previous.is_numeric() == letter.is_numeric()
            && !(previous.is_lowercase() && letter.is_uppercase());
        let end = index + letter.len_utf8();
        match words.last_mut() {
            _ if !letter.is_alphanumeric() => {}
            Some(word) if continues => word.end = end,
            _ => words.push(index..end),
        }
        previous = letter;
    }
    words
}
