//! Telling a misspelt setting from a variable of other software, which shares the prefixes.

use strsim::osa_distance;

use crate::base::config::table::{ALL, WITHOUT_EFFECT};

/// The longer of two that start alike comes first.
const PREFIXES: [&str; 5] = ["DMLC_PS_", "DMLC_", "BYTEPS_", "PSLITE_", "PS_"];
/// Below this length, what follows a prefix is a common word such as `RANK`, and many others are close to it.
const DISTINCTIVE: usize = 7;
/// Variables of other software that resemble a setting. The command `ps` reads this one.
const FOREIGN: [&str; 1] = ["PS_FORMAT"];

/// The setting that `name` is most likely a mistake for.
pub(super) fn intended(name: &str) -> Option<&'static str> {
    let known = || ALL.iter().map(|setting| setting.name).chain(WITHOUT_EFFECT.iter().copied());
    if known().chain(FOREIGN).any(|known| known == name) {
        return None;
    }
    let name = name.to_ascii_uppercase();
    let candidates = || known().filter(|known| stem(known).is_some() && !known.ends_with('*'));
    let mistyped = candidates().filter(|known| is_mistyped(&name, known));
    let mut shortened = candidates().filter(|known| lacks_a_word(&name, known));
    mistyped
        .min_by_key(|known| osa_distance(&name, known))
        .or_else(|| candidates().find(|known| has_another_prefix(&name, known)))
        .or_else(|| shortened.next().filter(|_| shortened.next().is_none()))
}

fn stem(name: &str) -> Option<&str> {
    PREFIXES.into_iter().find_map(|prefix| name.strip_prefix(prefix))
}

fn is_distinctive(known: &str) -> bool {
    stem(known).is_some_and(|stem| stem.len() >= DISTINCTIVE)
}

fn is_mistyped(name: &str, known: &str) -> bool {
    // One slip makes another program's prefix of `PS`, as in `OS_VERBOSE` or `MPS_VERBOSE`.
    let is_foreign = known.starts_with("PS_") && !name.trim().starts_with("PS");
    !is_foreign && osa_distance(name, known) <= if is_distinctive(known) { 2 } else { 1 }
}

/// Whether only the prefix is wrong, as in `DMLC_JOB_TOKEN` or `PS_ROOT_URI`.
fn has_another_prefix(name: &str, known: &str) -> bool {
    is_distinctive(known) && stem(name) == stem(known)
}

/// Whether a word is missing, as in `PS_TOKEN`. The last word must be there: without it, a name is about something else.
fn lacks_a_word(name: &str, known: &str) -> bool {
    let words: Vec<_> = known.split('_').collect();
    (1..words.len() - 1).any(|lacking| [&words[..lacking], &words[lacking + 1..]].concat().join("_") == name)
}
