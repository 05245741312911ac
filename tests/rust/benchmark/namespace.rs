//! Network namespaces without names or privileges, which vanish with the test.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

/// An ordinary user's `PATH` may leave out the folders that hold `ip` and `tc`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Written past the test harness, which would hide it for a test that passes.
pub fn say_skipped(what: &str, why: &str) {
    std::io::stderr().write_all(format!("SKIPPED {what}: {}\n", why.trim()).as_bytes()).unwrap();
}

pub struct Namespace {
    /// Lives until its input closes.
    holder: Child,
}

impl Namespace {
    /// With a user namespace of its own, in which the test is root.
    pub fn new() -> Result<Self, String> {
        Self::hold(Command::new("unshare").env("PATH", PATH).args(["--user", "--map-root-user"]))
    }

    /// Another with the same root, so that an interface can move between the two.
    pub fn neighbour(&self) -> Result<Self, String> {
        Self::hold(&mut self.command("unshare"))
    }

    fn hold(unshare: &mut Command) -> Result<Self, String> {
        unshare.args(["--net", "--mount", "--uts", "sh", "-c", "echo ready && exec cat"]);
        unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut holder =
            unshare.spawn().map_err(|error| format!("cannot run unshare or nsenter: {error}"))?;
        if BufReader::new(holder.stdout.as_mut().unwrap()).lines().next().is_none() {
            return Err(String::from_utf8_lossy(&holder.wait_with_output().unwrap().stderr).into_owned());
        }
        Ok(Self { holder })
    }

    pub fn pid(&self) -> u32 {
        self.holder.id()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", PATH).arg(format!("--target={}", self.pid()));
        command.args(["--user", "--preserve-credentials", "--net", "--mount", "--uts"]).arg(program);
        command
    }

    /// Returns what the script has printed.
    pub fn shell(&self, script: &str) -> Result<String, String> {
        let output = self.command("sh").args(["-ec", script]).output();
        let output = output.map_err(|error| format!("cannot run nsenter: {error}"))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Err(format!("`{script}` failed: {}", String::from_utf8_lossy(&output.stderr)))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Closes its input first.
        let _ = self.holder.wait();
    }
}
