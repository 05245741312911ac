//! Where a host's ports, GPUs and cores lie, and so which ports a node would rather use. All of it comes from sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::base::sys::kernel_text;

/// For a port whose rate is not known.
const USUAL_MBPS: u32 = 100_000;
/// One queue pair does not fill a port of twice this.
const MBPS_PER_QUEUE_PAIR: u32 = 200_000;
const NVIDIA: &str = "0x10de";
/// The PCI class of display controllers, which GPUs without a display have too.
const DISPLAY_CLASS: &str = "0x03";

/// What lies between two PCI devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Switch,
    HostBridge,
    NumaNode,
    Sockets,
}

/// Where a PCI device lies.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    /// Its host bridge, its root port, and so on down to itself. Empty for a device that is not on PCI.
    ancestry: Vec<String>,
    numa_node: Option<u32>,
}

impl Place {
    fn of(device: &Path) -> Self {
        let path = device.canonicalize().unwrap_or_default();
        let names = path.iter().map(|name| name.to_string_lossy().into_owned());
        Self {
            ancestry: names.skip_while(|name| !(name.starts_with("pci") && name.contains(':'))).collect(),
            numa_node: kernel_text(device.join("numa_node")).and_then(|text| text.parse().ok()),
        }
    }

    /// `address` is such as `0000:3b:00.0`.
    pub fn on_pci(address: &str) -> Self {
        Self::of(&Path::new("/sys/bus/pci/devices").join(address))
    }

    /// Which of these places are nearest to it.
    pub fn nearest<'a>(&self, places: impl Iterator<Item = &'a Self> + Clone) -> impl Iterator<Item = bool> {
        let least = places.clone().map(|place| self.distance(place)).min();
        places.map(move |place| Some(self.distance(place)) == least)
    }

    fn distance(&self, other: &Self) -> Distance {
        match self.ancestry.iter().zip(&other.ancestry).take_while(|(one, other)| one == other).count() {
            2.. => Distance::Switch,
            1 => Distance::HostBridge,
            0 if self.numa_node == other.numa_node => Distance::NumaNode,
            0 => Distance::Sockets,
        }
    }
}

/// Where a port lies, and how fast it is.
#[derive(Clone, Debug)]
pub(super) struct Site {
    pub place: Place,
    pub mbps: u32,
    /// How many it takes to fill the port. A bond sends each over one of its members.
    pub queue_pairs: u8,
}

pub(super) struct Topology {
    sysfs: PathBuf,
    gpus: Vec<Place>,
    /// The NUMA nodes on which this process may run.
    own_nodes: Vec<u32>,
}

impl Topology {
    pub fn of_host() -> Self {
        let cores = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
        Self::read("/sys".into(), (0..CpuSet::count()).filter(|&core| cores.is_set(core) == Ok(true)))
    }

    fn read(sysfs: PathBuf, cores: impl Iterator<Item = usize>) -> Self {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_gpu = |device: &PathBuf| {
            kernel_text(device.join("vendor")).as_deref() == Some(NVIDIA)
                && kernel_text(device.join("class")).is_some_and(|class| class.starts_with(DISPLAY_CLASS))
        };
        let gpus = entries(sysfs.join("bus/pci/devices")).map(|entry| entry.path()).filter(is_gpu);
        let own_nodes = cores
            .flat_map(|core| entries(sysfs.join(format!("devices/system/cpu/cpu{core}"))))
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        Self { gpus: gpus.map(|gpu| Place::of(&gpu)).collect(), own_nodes: own_nodes.collect(), sysfs }
    }

    /// `interfaces` are those of the port's addresses.
    pub fn site<'a>(&self, device: &str, port: u8, interfaces: impl Iterator<Item = &'a str>) -> Site {
        let folder = self.sysfs.join("class/infiniband").join(device);
        let members = interfaces
            .filter_map(|name| kernel_text(self.sysfs.join(format!("class/net/{name}/bonding/slaves"))));
        let members = members.map(|names| names.split_whitespace().count() as u32).fold(1, u32::max);
        // Such as "2.5 Gb/sec (1X SDR)". A bond shows the rate of one member.
        let gbps = kernel_text(folder.join(format!("ports/{port}/rate")))
            .and_then(|rate| rate.split_whitespace().next()?.parse::<f32>().ok());
        let mbps =
            members * gbps.map(|gbps| (gbps * 1e3) as u32).filter(|&mbps| mbps > 0).unwrap_or(USUAL_MBPS);
        let queue_pairs = members.max(mbps / MBPS_PER_QUEUE_PAIR).min(u8::MAX.into()) as u8;
        Site { place: Place::of(&folder.join("device")), mbps, queue_pairs }
    }

    /// The rank of each port. 2 is for those that seem meant for storage or management: away from the GPUs where others are
    /// beside them, or of less than half the speed. 1 is for those away from this process's cores.
    pub fn ranks(&self, sites: &[Site]) -> Vec<u8> {
        let is_beside_gpu =
            |site: &Site| self.gpus.iter().any(|gpu| gpu.distance(&site.place) == Distance::Switch);
        let is_any_beside_gpu = sites.iter().any(is_beside_gpu);
        let is_placed = |site: &Site| is_beside_gpu(site) == is_any_beside_gpu;
        let fastest = sites.iter().filter(|site| is_placed(site)).map(|site| site.mbps).max().unwrap_or(0);
        let is_for_data = |site: &Site| is_placed(site) && site.mbps >= fastest / 2;
        let is_near = |site: &Site| site.place.numa_node.is_none_or(|node| self.own_nodes.contains(&node));
        let is_any_near = sites.iter().any(|site| is_for_data(site) && is_near(site));
        sites
            .iter()
            .map(|site| if is_for_data(site) { u8::from(is_any_near && !is_near(site)) } else { 2 })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    /// A made-up sysfs of two sockets, with core 0 on one and core 1 on the other.
    struct Tree(TempDir);

    impl Tree {
        fn new() -> Self {
            let tree = Self(TempDir::new().unwrap());
            (0..2)
                .for_each(|core| tree.write(&format!("devices/system/cpu/cpu{core}/node{core}/cpulist"), ""));
            tree
        }

        fn write(&self, path: &str, text: &str) {
            let path = self.0.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }

        fn add_device(&self, link: &str, pci: &str, node: i32) {
            self.write(&format!("devices/{pci}/numa_node"), &node.to_string());
            let link = self.0.path().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(self.0.path().join("devices").join(pci), link).unwrap();
        }

        fn add_gpu(&self, pci: &str, node: i32) {
            self.add_device(&format!("bus/pci/devices/{}", pci.replace('/', "_")), pci, node);
            self.write(&format!("devices/{pci}/vendor"), NVIDIA);
            self.write(&format!("devices/{pci}/class"), "0x030200");
        }

        fn add_port(&self, name: &str, pci: &str, node: i32, gbps: f32) {
            self.add_device(&format!("class/infiniband/{name}/device"), pci, node);
            self.write(&format!("class/infiniband/{name}/ports/1/rate"), &format!("{gbps} Gb/sec (4X NDR)"));
        }

        fn topology(&self, cores: &[usize]) -> Topology {
            Topology::read(self.0.path().into(), cores.iter().copied())
        }

        fn ranks(&self, ports: usize, cores: &[usize]) -> Vec<u8> {
            let topology = self.topology(cores);
            let sites: Vec<_> =
                (0..ports).map(|port| topology.site(&format!("mlx5_{port}"), 1, [].into_iter())).collect();
            topology.ranks(&sites)
        }
    }

    #[test]
    fn of_ten_ports_the_eight_beside_the_gpus_go_first() {
        let tree = Tree::new();
        for (gpu, port) in [1, 2, 3, 4, 6, 7, 8, 9].into_iter().enumerate() {
            let (switch, node) =
                (format!("pci0000:{gpu}0/0000:{gpu}0:01.0/0000:{gpu}1:00.0"), gpu as i32 / 4);
            tree.add_gpu(&format!("{switch}/0000:{gpu}2:00.0/0000:{gpu}3:00.0"), node);
            tree.add_port(
                &format!("mlx5_{port}"),
                &format!("{switch}/0000:{gpu}2:01.0/0000:{gpu}4:00.0"),
                node,
                400.,
            );
        }
        // The ports for storage are as fast, and one shares a host bridge with a GPU.
        tree.add_port("mlx5_0", "pci0000:00/0000:00:02.0/0000:09:00.0", 0, 400.);
        tree.add_port("mlx5_5", "pci0000:f0/0000:f0:02.0/0000:f9:00.0", 1, 400.);
        assert_eq!(tree.ranks(10, &[0, 1]), [2, 0, 0, 0, 0, 2, 0, 0, 0, 0]);
        assert_eq!(tree.ranks(10, &[1]), [2, 1, 1, 1, 1, 2, 0, 0, 0, 0]);

        let topology = tree.topology(&[0]);
        let gpu = Place::of(
            &tree.0.path().join("devices/pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0"),
        );
        let distance = |port| topology.site(port, 1, [].into_iter()).place.distance(&gpu);
        assert_eq!(
            ["mlx5_1", "mlx5_0", "mlx5_2", "mlx5_9"].map(distance),
            [Distance::Switch, Distance::HostBridge, Distance::NumaNode, Distance::Sockets]
        );
        let nearest = |ports: [&str; 3]| {
            let places = ports.map(|port| topology.site(port, 1, [].into_iter()).place);
            gpu.nearest(places.iter()).collect::<Vec<_>>()
        };
        assert_eq!(nearest(["mlx5_2", "mlx5_1", "mlx5_9"]), [false, true, false]);
        assert_eq!(nearest(["mlx5_2", "mlx5_3", "mlx5_9"]), [true, true, false]);
    }

    #[test]
    fn without_gpus_speed_counts_before_the_socket() {
        let tree = Tree::new();
        for (port, (node, gbps)) in [(0, 25.), (1, 200.), (1, 100.)].into_iter().enumerate() {
            tree.add_port(&format!("mlx5_{port}"), &format!("pci0000:{port}0/0000:{port}0:01.0"), node, gbps);
        }
        assert_eq!([&[0][..], &[0, 1]].map(|cores| tree.ranks(3, cores)), [[2, 0, 0]; 2]);
    }

    #[test]
    fn a_bond_and_a_fast_port_get_several_queue_pairs() {
        let tree = Tree::new();
        tree.write("class/net/bond0/bonding/slaves", "eth0 eth1");
        for (index, gbps) in [2.5, 200., 400., 800.].into_iter().enumerate() {
            tree.add_port(&format!("mlx5_{index}"), &format!("pci0000:00/0000:00:0{index}.0"), -1, gbps);
        }
        let site = |device, interface| {
            let Site { mbps, queue_pairs, .. } = tree.topology(&[0]).site(device, 1, [interface].into_iter());
            (mbps, queue_pairs)
        };
        assert_eq!(
            ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "unknown"].map(|device| site(device, "eth2")),
            [(2_500, 1), (200_000, 1), (400_000, 2), (800_000, 4), (USUAL_MBPS, 1)]
        );
        assert_eq!(site("mlx5_0", "bond0"), (5_000, 2));
    }
}
