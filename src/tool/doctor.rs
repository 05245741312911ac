//! `pslite doctor`: runs the library's checks of this host, and prints what they find.

use std::ffi::OsString;
use std::process::Command;

use crate::doctor::{self, Finding, Level};
use clap::Args;
use serde_json::{Value, json};

use crate::tool::error::Result;
use crate::tool::output::{Page, print};
use crate::tool::root;
use crate::tool::words::counted;

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Be the second process of the same-host checks
    #[arg(long, hide = true)]
    neighbour: Option<String>,
}

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> Result<u8> {
    if let Some(task) = &arguments.neighbour {
        return print(doctor::be_neighbour(task)).map(|_| 0);
    }
    // `current_exe` needs /proc.
    let program = std::env::current_exe().map(OsString::from).ok().or(std::env::args_os().next());
    let neighbour = || {
        let mut command = Command::new(program.clone().unwrap_or_default());
        // A finding may quote the rest of a line from its log, which must therefore be text.
        command.args(["doctor", "--neighbour"]).env_remove("PS_LOG_FORMAT");
        command
    };

    let findings = doctor::examine(&neighbour, &root::launchers_token);
    print(if arguments.json { format!("{}\n", json(&findings)) } else { text(&findings) })?;
    Ok((count(&findings, Level::Error) > 0).into())
}

fn count(findings: &[Finding], level: Level) -> u32 {
    findings.iter().filter(|finding| finding.level == level).count() as u32
}

fn word(level: Level) -> &'static str {
    match level {
        Level::Ok => "ok",
        Level::Note => "note",
        Level::Warning => "warning",
        Level::Error => "error",
    }
}

fn json(findings: &[Finding]) -> Value {
    let described = findings.iter().map(|Finding { section, check, level, text, fix }| {
        json!({"section": section, "check": check, "level": word(*level), "text": text, "fix": fix})
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "errors": count(findings, Level::Error),
        "warnings": count(findings, Level::Warning),
        "findings": described.collect::<Value>(),
    })
}

fn text(findings: &[Finding]) -> String {
    let mut page = Page::default();
    for section in findings.chunk_by(|one, other| one.section == other.section) {
        page.heading(section[0].section.replace('_', " "));
        for Finding { level, text, fix, .. } in section {
            page.item(format_args!("{:7}  {text}", word(*level)));
            if let Some(fix) = fix {
                page.item(format_args!("{:7}  fix: {fix}", ""));
            }
        }
    }
    let [errors, warnings] =
        [Level::Error, Level::Warning].map(|level| counted(count(findings, level), word(level)));
    page.heading(format_args!("{errors}, {warnings}"));
    page.0
}
