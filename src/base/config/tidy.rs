//! Takes off what surrounds a value. A shell does that itself, but `docker --env-file`, systemd units, manifests and
//! launchers that split lines at `=` pass quotes, comments and line endings on.

/// The opening and the closing quote. Documents and chat programs make the curly ones.
const QUOTES: [(&str, &str); 5] = [("\"", "\""), ("'", "'"), ("\\\"", "\\\""), ("“", "”"), ("‘", "’")];

fn trim(text: &str) -> &str {
    const INVISIBLE: [char; 2] = ['\u{feff}', '\u{200b}'];
    text.trim_matches(|character: char| character.is_whitespace() || INVISIBLE.contains(&character))
}

/// What is inside the quotes, if they enclose all of the text but a comment or a separator.
fn unquoted(text: &str) -> Option<&str> {
    QUOTES.into_iter().find_map(|(opening, closing)| {
        let (inside, rest) = text.strip_prefix(opening)?.split_once(closing)?;
        let rest = trim(rest.trim_start_matches([';', ',']));
        if rest.is_empty() || rest.starts_with('#') { Some(inside) } else { None }
    })
}

/// As in a shell, a `#` starts a comment only at the start of a word.
fn before_comment(text: &str) -> &str {
    let starts_word = |at: usize| text[..at].chars().next_back().is_none_or(char::is_whitespace);
    let comment = text.match_indices('#').find(|&(at, _)| starts_word(at));
    comment.map_or(text, |(at, _)| &text[..at])
}

/// A value without its space, quotes, comment and closing separator.
pub(crate) fn value(text: &str) -> &str {
    let mut text = trim(text);
    while let Some(inside) = unquoted(text) {
        text = trim(inside);
    }
    trim(trim(before_comment(text)).trim_end_matches([';', ',']))
}

/// A file's name without its space, quotes and comment. A name may hold any character, so a comment needs space on both
/// sides of its `#`.
pub(super) fn path(text: &str) -> &str {
    let text = trim(text);
    unquoted(text).unwrap_or_else(|| trim(text.split_once(" # ").map_or(text, |(path, _)| path)))
}

/// The entries of a list as a shell loop, Python or JSON prints it.
pub(super) fn entries(text: &str) -> impl Iterator<Item = &str> {
    // Brackets without quotes inside them are those of an IPv6 address.
    let inside = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let list = inside.filter(|inside| inside.contains(['"', '\''])).unwrap_or(text);
    let is_separator = |character: char| character == ',' || character == ';' || character.is_whitespace();
    list.split(is_separator).map(value).filter(|entry| !entry.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_loses_what_surrounds_it() {
        for text in
            [" a\r\n", "\u{feff}a\u{a0}", "'a'", "\"' a '\"", r#"\"a\""#, "“a”", "a # it's b", "'a'#b", "a;"]
        {
            assert_eq!(value(text), "a", "{text:?}");
        }
        for text in ["\"\"", "''\r", "# not today"] {
            assert_eq!(value(text), "", "{text:?}");
        }
        for text in ["a#b", "'a", "'a' 'b'", "\"a'"] {
            assert_eq!(value(text), text);
        }
    }

    #[test]
    fn a_path_keeps_what_may_be_part_of_its_name() {
        assert_eq!([path("'a # b' # c"), path("a.json # c\r")], ["a # b", "a.json"]);
        for text in ["run #1.json", "#a", "a;"] {
            assert_eq!(path(text), text);
        }
    }

    #[test]
    fn lists_come_in_several_notations() {
        for text in ["a,b,", "a, b", "a b", "a;b", "a\nb", "['a', 'b']", r#""a","b""#] {
            assert_eq!(Vec::from_iter(entries(text)), ["a", "b"], "{text:?}");
        }
        assert_eq!(Vec::from_iter(entries("[::1],[::2]")), ["[::1]", "[::2]"]);
    }
}
