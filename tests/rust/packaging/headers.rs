//! The headers compile wherever ps-lite's do.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::tools::{ROOT, STRICT, built, compiler, defined_symbols, refusal, run, source, strict_compiler};

fn headers_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { headers_in(&path) } else { vec![path] }).collect()
}

fn program() -> [PathBuf; 2] {
    [source("dialects.cc"), source("traps.cc")]
}

#[test]
fn every_header_compiles_alone() {
    let headers = headers_in(&Path::new(ROOT).join("include"));
    assert!(headers.iter().any(|header| header.ends_with("ps/internal/van.h")), "{headers:?}");
    for header in headers {
        // Twice, which tests its guard.
        let mut command = strict_compiler();
        command.args(["-std=c++11", "-Wpedantic", "-fsyntax-only"]);
        run(command.arg("-include").arg(&header).arg("-include").arg(&header).args(["-xc++", "/dev/null"]));
    }
}

#[test]
fn the_c_header_is_c99() {
    run(compiler()
        .args(STRICT)
        .args(["-xc", "-std=c99", "-Wpedantic", "-Wstrict-prototypes", "-fsyntax-only"])
        .arg(Path::new(ROOT).join("include/ps/c_api.h")));
}

fn assert_dialects_compile_as(standard: &str) {
    for abi in ["-D_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_USE_CXX11_ABI=1"] {
        run(strict_compiler().args([standard, abi, "-fsyntax-only"]).args(program()));
    }
}

#[test]
fn dialects_compile_as_cxx11() {
    assert_dialects_compile_as("-std=c++11");
}

#[test]
fn dialects_compile_as_cxx14() {
    assert_dialects_compile_as("-std=c++14");
}

#[test]
fn dialects_compile_as_cxx17() {
    assert_dialects_compile_as("-std=c++17");
}

#[test]
fn dialects_compile_as_cxx20() {
    assert_dialects_compile_as("-std=c++20");
}

#[test]
fn dialects_compile_without_exceptions() {
    for options in [&["-std=c++11", "-DDMLC_LOG_FATAL_THROW=0"][..], &["-std=c++20"]] {
        run(strict_compiler()
            .args(options)
            .args(["-fno-exceptions", "-fsyntax-only"])
            .arg(source("dialects.cc")));
    }
}

/// Returns the symbols of the linked program.
fn link_and_run(options: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("dialects");
    run(strict_compiler()
        .args(options)
        .args(program())
        .arg(built("build/libpslite_rs.a"))
        .args(["-pthread", "-ldl", "-o"])
        .arg(&binary));
    assert_eq!(run(Command::new(&binary).env_clear()), "traps passed\n");
    defined_symbols(&binary)
}

/// Unoptimised, so that every constant needs a definition and every inline function has a symbol.
#[test]
fn two_units_link_and_no_symbol_could_bind_to_ps_lite_or_dmlc_core() {
    let symbols = link_and_run(&["-std=c++11", "-O0", "-D_GLIBCXX_USE_CXX11_ABI=0"]);
    assert!(symbols.iter().any(|name| name.starts_with("ps::rs::KVWorker")));
    let ours = ["ps::rs::", "dmlc::pslite_rs::", "dmlc::Error::"];
    let exposed: Vec<_> = symbols
        .iter()
        .filter(|name| name.starts_with("ps::") || name.starts_with("dmlc::"))
        .filter(|name| !ours.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
    assert!(exposed.is_empty(), "{exposed:#?}");
}

/// Some warnings come only from the optimiser.
#[test]
fn dialects_build_and_run_under_ofast() {
    link_and_run(&["-std=c++17", "-Ofast"]);
}

#[test]
fn dialects_compile_with_another_dmlc_first_on_the_path() {
    let mut command = compiler();
    command.args(STRICT).arg("-I").arg(source("foreign")).arg(format!("-I{ROOT}/include"));
    run(command.args(["-std=c++11", "-fsyntax-only"]).args(program()));
}

#[test]
fn narrow_keys_are_refused() {
    let complaint = refusal(strict_compiler().args(["-DUSE_KEY32=1", "-E"]).arg(source("traps.cc")));
    assert!(complaint.contains("64-bit keys only"), "{complaint}");
}
