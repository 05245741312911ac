//! Keeps `docs/tutorial.md` true of the examples that it quotes.

use std::fs;
use std::path::Path;

use crate::job::run_job;
use crate::tools::{ROOT, built};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The page's blocks of code in one language.
fn blocks(language: &str) -> Vec<String> {
    let page = read("docs/tutorial.md");
    let opening = format!("```{language}\n");
    page.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

fn without_indentation(code: &str) -> String {
    code.lines().flat_map(|line| [line.trim_start(), "\n"]).collect()
}

#[test]
fn all_its_code_is_from_the_examples() {
    let examples = without_indentation(&(read("examples/first_job.cc") + &read("examples/embedding.cc")));
    let quotes = blocks("cpp");
    assert!(quotes.len() > 5);
    for quote in quotes {
        assert!(examples.contains(&without_indentation(&quote)), "no example has\n{quote}");
    }
}

#[test]
fn the_examples_print_what_it_shows() {
    let printed = run_job(&built("build/examples/first_job"), 1, 3)
        + &run_job(&built("build/examples/embedding"), 2, 1);
    assert_eq!(blocks("text").concat(), printed);
}
