//! Network namespaces without names or privileges, which vanish with the test.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// An ordinary user's `PATH` may leave out the folders that hold `ip` and `tc`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Namespace {
    /// A process that keeps the namespace alive until its input closes.
    holder: Child,
}

impl Namespace {
    /// Makes a network namespace inside a new user namespace, in which the test is root.
    pub fn new() -> Result<Self, String> {
        Self::hold(Command::new("unshare").env("PATH", PATH).args(["--user", "--map-root-user"]))
    }

    /// Makes a network namespace in this one's user namespace, so that an interface can move between the two.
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
        // `wait` first closes the holder's input, which ends it.
        let _ = self.holder.wait();
    }
}
