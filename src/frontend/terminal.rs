//! Showing text that holds users' file names and labels.

use std::io::Write;

/// `text` with each character that a terminal would act on, and not show, spelled as `\u001b` is.
/// Line breaks and tabs stay. JSON has the same spelling, so JSON text keeps its meaning.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let sets_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if sets_direction || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// As [`printable`], and with line breaks spelled out too, so that a name cannot pass for a line of ours.
pub fn printable_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// Writes a message to stderr. Unlike `eprintln!`, this does not panic when the reader has gone.
pub fn tell(message: &str) {
    writeln!(std::io::stderr(), "{}", printable(message.trim_end())).ok();
}
