//! Keeps `docs/troubleshooting.md` in step with the library's messages.

use std::fs;
use std::path::Path;

use crate::harness::in_repository;

/// Every source file below a folder, with string literals that span lines joined.
pub fn sources(folder: &Path) -> String {
    let read = |path: &Path| {
        if path.is_dir() {
            return sources(path);
        }
        let text = fs::read_to_string(path).unwrap();
        text.split("\\\n").map(str::trim_start).collect()
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn every_message_that_the_page_quotes_exists() {
    let root = in_repository("");
    let code = sources(&root.join("src")) + &sources(&root.join("include"));
    let page = fs::read_to_string(root.join("docs/troubleshooting.md")).unwrap();
    let cells = page.lines().filter(|line| line.starts_with("| `")).filter_map(|row| row.split('|').nth(1));
    let quotes: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(quotes.len() > 50);
    assert_eq!(quotes.into_iter().filter(|quote| !code.contains(quote)).collect::<Vec<_>>(), [""; 0]);
}
