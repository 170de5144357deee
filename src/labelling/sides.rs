//! Which keypoints are each other's left and right, going by their names.

use std::collections::HashMap;

/// Words that name a side wherever they stand in a name, as in `leftear`.
const SIDE_WORDS: [(&str, &str); 3] =
    [("left", "right"), ("links", "rechts"), ("gauche", "droite")];
/// Letters that name a side when they stand as a word, as in `l_paw`, `earL` and `LF`.
const SIDE_LETTERS: [(&str, &str); 7] = [
    ("l", "r"),
    ("lt", "rt"),
    ("lf", "rf"),
    ("lh", "rh"),
    ("fl", "fr"),
    ("hl", "hr"),
    ("bl", "br"),
];

/// For each keypoint, the one that it becomes in a mirror: its twin on the other side, or itself.
pub fn mirror_twins(names: &[String]) -> Vec<usize> {
    let spelled = Vec::from_iter(names.iter().map(|name| words(name)));
    let index_of: HashMap<_, _> = spelled.iter().zip(0..).collect();
    let mut twins = Vec::from_iter(0..names.len());
    for (left, words) in spelled.iter().enumerate() {
        let on_the_right = Vec::from_iter(words.iter().map(|word| on_the_right(word)));
        if let Some(&right) = index_of.get(&on_the_right)
            && on_the_right != *words
            && twins[left] == left
            && twins[right] == right
        {
            twins.swap(left, right);
        }
    }
    twins
}

fn on_the_right(word: &str) -> String {
    match SIDE_LETTERS.iter().find(|(left, _)| word == *left) {
        Some((_, right)) => (*right).to_owned(),
        None => {
            SIDE_WORDS.iter().fold(word.to_owned(), |word, (left, right)| word.replace(left, right))
        }
    }
}

/// A name's words and numbers in lower case, split at punctuation and where a capital starts a word.
fn words(name: &str) -> Vec<String> {
    let letters = Vec::from_iter(name.chars());
    let mut spaced = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let before = letters[index.saturating_sub(1)];
        let is_before_lower_case = letters.get(index + 1).is_some_and(|next| next.is_lowercase());
        let starts_word = letter.is_uppercase() && (before.is_lowercase() || is_before_lower_case);
        if starts_word || letter.is_numeric() != before.is_numeric() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
    }
    let words = spaced.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn twins(names: &[&str]) -> Vec<usize> {
        mirror_twins(&Vec::from_iter(names.iter().map(|name| (*name).to_owned())))
    }

    #[test]
    fn sides_are_recognised_however_they_are_written() {
        for pair in [
            ["leftear", "rightear"],
            ["Right Eye", "left_eye"],
            ["l_hind_foot", "r_hind_foot"],
            ["earL", "earR"],
            ["LShoulder", "RShoulder"],
            ["legL1", "legR1"],
            ["LF_paw", "RF_paw"],
        ] {
            assert_eq!(twins(&[pair[0], "nose", pair[1]]), [2, 1, 0], "{pair:?}");
        }
    }

    #[test]
    fn other_names_are_their_own_twins() {
        assert_eq!(twins(&["tail", "tair", "left wing", "", "", "p1"]), [0, 1, 2, 3, 4, 5]);
    }
}
