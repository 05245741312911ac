//! What another launcher has told this process through its environment.

use crate::tool::environment::{count, text};
use crate::tool::error::Result;

const LOOPBACK: &str = "127.0.0.1";
/// A pod has a network of its own, so one port serves every job.
const POD_PORT: u16 = 9000;

pub struct Placement {
    pub rank: u32,
    /// The variable that gave the rank.
    pub source: &'static str,
    pub size: Option<u32>,
    /// Whether the ranks are known to be on several hosts.
    pub spans_hosts: bool,
    /// The host of rank 0, if it is certain.
    pub root_host: Option<String>,
    /// A port that every rank arrives at by itself.
    pub root_port: Option<u16>,
}

impl Placement {
    /// The innermost launcher wins: mpirun may run in a step of Slurm's, and either in a pod.
    pub fn from_env() -> Result<Option<Self>> {
        for launcher in [open_mpi, pmi, pmix, slurm, kubernetes] {
            if let Some(placement) = launcher()? {
                return Ok(Some(placement));
            }
        }
        Ok(None)
    }

    fn from_rank(source: &'static str) -> Result<Option<Self>> {
        let bare =
            |rank| Self { rank, source, size: None, spans_hosts: false, root_host: None, root_port: None };
        Ok(count(source)?.map(bare))
    }

    fn with_sizes(mut self, of_job: &str, on_this_host: &str) -> Result<Self> {
        self.size = count(of_job)?;
        if let (Some(size), Some(here)) = (self.size, count(on_this_host)?) {
            self.spans_hosts = here < size;
            self.root_host = if here == size { Some(LOOPBACK.into()) } else { None };
        }
        Ok(self)
    }
}

fn open_mpi() -> Result<Option<Placement>> {
    let Some(placement) = Placement::from_rank("OMPI_COMM_WORLD_RANK")? else { return Ok(None) };
    let placement = placement.with_sizes("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")?;
    Ok(Some(Placement { root_port: text("PMIX_NAMESPACE").map(port_of_job), ..placement }))
}

/// Hydra, the mpirun of MPICH and Intel MPI.
fn pmi() -> Result<Option<Placement>> {
    // `srun --mpi=pmi2` repeats its own numbers here, and knows more. Only Hydra counts the local ranks.
    let is_from_srun = is_task_of_srun()
        && text("MPI_LOCALNRANKS").is_none()
        && text("PMI_SIZE") == text("SLURM_STEP_NUM_TASKS");
    let placement = Placement::from_rank("PMI_RANK")?.filter(|_| !is_from_srun);
    placement.map(|placement| placement.with_sizes("PMI_SIZE", "MPI_LOCALNRANKS")).transpose()
}

/// PMIx puts no size in the environment.
fn pmix() -> Result<Option<Placement>> {
    let namespace = text("PMIX_NAMESPACE");
    let is_from_srun =
        is_task_of_srun() && namespace.as_ref().is_none_or(|name| name.starts_with("slurm.pmix."));
    let placement = Placement::from_rank("PMIX_RANK")?.filter(|_| !is_from_srun);
    Ok(placement.map(|placement| Placement { root_port: namespace.map(port_of_job), ..placement }))
}

/// A batch script and the shell of `salloc` have `SLURM_PROCID=0` too, but no step or a reserved one.
fn is_task_of_srun() -> bool {
    const MAX_NORMAL_STEP: u32 = 0xffff_fff0;
    match slurm_step() {
        Some(step) => step.parse().is_ok_and(|step: u32| step <= MAX_NORMAL_STEP),
        None => text("SLURM_STEP_NUM_TASKS").is_some(),
    }
}

fn slurm_step() -> Option<String> {
    text("SLURM_STEP_ID").or_else(|| text("SLURM_STEPID"))
}

fn slurm() -> Result<Option<Placement>> {
    if !is_task_of_srun() {
        return Ok(None);
    }
    let Some(placement) = Placement::from_rank("SLURM_PROCID")? else { return Ok(None) };
    let hosts = count("SLURM_STEP_NUM_NODES")?;
    let root_host = if hosts == Some(1) {
        Some(LOOPBACK.into())
    } else if text("SLURM_DISTRIBUTION").is_some_and(|method| method.starts_with("arbitrary")) {
        // The one method that need not put task 0 on the first host.
        None
    } else {
        text("SLURM_STEP_NODELIST").and_then(|list| first_host(&list))
    };
    let job = text("SLURM_JOB_ID").zip(slurm_step());
    Ok(Some(Placement {
        size: count("SLURM_STEP_NUM_TASKS")?.or(count("SLURM_NTASKS")?),
        spans_hosts: hosts.is_some_and(|hosts| hosts > 1),
        root_host,
        root_port: job.map(|(job, step)| port_of_job(format!("{job}.{step}"))),
        ..placement
    }))
}

/// The first host of a Slurm list such as `rack[2-3]-gpu[07-09,12],login1`.
fn first_host(mut list: &str) -> Option<String> {
    let mut host = String::new();
    loop {
        let (plain, rest) = list.split_at(list.find([',', '[']).unwrap_or(list.len()));
        host.push_str(plain);
        let Some(rest) = rest.strip_prefix('[') else {
            return if host.is_empty() { None } else { Some(host) };
        };
        let (ranges, rest) = rest.split_once(']')?;
        host.push_str(ranges.split([',', '-']).next()?);
        list = rest;
    }
}

fn kubernetes() -> Result<Option<Placement>> {
    let placement = Placement::from_rank("JOB_COMPLETION_INDEX")?;
    Ok(placement.map(|placement| Placement { root_port: Some(POD_PORT), ..placement }))
}

/// Spreads jobs over ports below those that Linux hands out and those of Kubernetes's node ports.
fn port_of_job(name: String) -> u16 {
    let [a, b, c, d, ..] = hmac_sha256::Hash::hash(name.as_bytes());
    20_000 + (u32::from_le_bytes([a, b, c, d]) % 10_000) as u16
}
