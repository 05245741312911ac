//! How much memory and how deep queues each link gets. `docs/rdma.md` gives it as a table.

/// The most reads that a queue pair has under way.
const MOST_READS: u32 = 16;
const MOST_QUEUE_PAIRS: u32 = 4;
/// The receive buffers beyond a link's credits, for the sends that only return credit.
pub(super) const SPARE_BUFFERS: u32 = 2;
/// Links that are being tried, beyond one for each peer.
const TRIAL_LINKS: u32 = 8;
/// What all of a node's links share out for their blocks, unless there are very many.
const ALL_BLOCKS_BYTES: usize = 64 << 20;

/// A provider keeps its queues in locked memory. These are the sizes of an entry on mlx5, where they are largest.
const SEND_ENTRY_BYTES: usize = 256;
const RECEIVE_ENTRY_BYTES: usize = 16;
pub(super) const COMPLETION_BYTES: usize = 64;
const PAGE_BYTES: usize = 4 << 10;

/// What one link has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// How many sends the peer may have on their way.
    pub credits: u32,
    /// The buffers to send from.
    pub slots: u32,
    pub buffer_bytes: usize,
    /// In each direction.
    pub blocks: u32,
    pub block_bytes: usize,
    /// On each queue pair.
    pub reads: u32,
    /// On each port, at most.
    pub queue_pairs: u32,
}

impl Plan {
    /// With less, TCP is faster. It is also all that a link gets which carries only commands.
    pub const LEAN: Self = Self {
        credits: 8,
        slots: 4,
        buffer_bytes: 4 << 10,
        blocks: 2,
        block_bytes: 32 << 10,
        reads: 4,
        queue_pairs: 1,
    };
    pub const LEAST: Self = Self {
        credits: 1,
        slots: 1,
        buffer_bytes: 2 << 10,
        blocks: 1,
        block_bytes: 4 << 10,
        reads: 1,
        queue_pairs: 1,
    };

    pub fn buffers(&self) -> u32 {
        self.credits + SPARE_BUFFERS
    }

    pub fn send_depth(&self) -> u32 {
        self.slots + self.reads
    }

    fn stream_bytes(&self) -> usize {
        (self.buffers() + self.slots) as usize * self.buffer_bytes
    }

    pub fn staging_bytes(&self) -> usize {
        self.stream_bytes() + 2 * self.blocks as usize * self.block_bytes
    }

    /// What it locks on a device with so many ports.
    fn locked_bytes(&self, ports: u32) -> usize {
        let queue = self.send_depth().next_power_of_two() as usize * SEND_ENTRY_BYTES
            + self.buffers().next_power_of_two() as usize * RECEIVE_ENTRY_BYTES;
        self.staging_bytes() + (ports * self.queue_pairs) as usize * queue.next_multiple_of(PAGE_BYTES)
    }

    fn completions(&self, ports: u32) -> u32 {
        self.buffers() + ports * self.queue_pairs * self.send_depth()
    }

    /// No more of anything than either has.
    pub fn within(&self, other: &Self) -> Self {
        Self {
            credits: self.credits.min(other.credits),
            slots: self.slots.min(other.slots),
            buffer_bytes: self.buffer_bytes.min(other.buffer_bytes),
            blocks: self.blocks.min(other.blocks),
            block_bytes: self.block_bytes.min(other.block_bytes),
            reads: self.reads.min(other.reads),
            queue_pairs: self.queue_pairs.min(other.queue_pairs),
        }
    }

    fn with_shorter_queues(&self, floor: &Self) -> Option<Self> {
        let half = |now: u32, least: u32| (now / 2).max(least).min(now);
        let (credits, slots) = (half(self.credits, floor.credits), half(self.slots, floor.slots));
        [
            Self { queue_pairs: 1, ..*self },
            Self { credits, slots, ..*self },
            Self { reads: half(self.reads, floor.reads), ..*self },
        ]
        .into_iter()
        .find(|smaller| smaller != self)
    }

    /// The next smaller plan. Nothing goes below `LEAN` while anything is above it.
    pub fn smaller(&self, floor: &Self) -> Option<Self> {
        self.step_towards(&Self::LEAN).or_else(|| self.step_towards(floor))
    }

    /// Takes from whatever has most.
    fn step_towards(&self, floor: &Self) -> Option<Self> {
        let blocks = match *self {
            _ if self.blocks > floor.blocks => {
                Some(Self { blocks: (self.blocks / 2).max(floor.blocks), ..*self })
            }
            _ if self.block_bytes > floor.block_bytes => {
                Some(Self { block_bytes: self.block_bytes / 2, ..*self })
            }
            _ => None,
        };
        let buffers = Self { buffer_bytes: self.buffer_bytes / 2, ..*self };
        let stream = self
            .with_shorter_queues(floor)
            .or(Some(buffers).filter(|_| self.buffer_bytes > floor.buffer_bytes));
        if self.staging_bytes() > 2 * self.stream_bytes() { blocks.or(stream) } else { stream.or(blocks) }
    }
}

/// What a node needs, and what its devices allow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Needs {
    /// `BYTEPS_RDMA_RX_DEPTH` and `BYTEPS_RDMA_START_DEPTH`.
    pub receive_depth: u32,
    pub send_depth: u32,
    /// The nodes with which it exchanges values, and those of its own role.
    pub partners: u32,
    pub others: u32,
    pub devices: usize,
    /// On one device, at most.
    pub ports: u32,
    pub max_completions: u32,
}

/// What a node gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Budget {
    pub devices: usize,
    /// For a link to a partner.
    pub plan: Plan,
    /// On each device. All work may have a completion waiting, so the queue cannot overrun.
    pub completions: u32,
    /// With every partner linked.
    pub locked_bytes: usize,
}

impl Needs {
    fn full_plan(&self) -> Plan {
        let credits = (self.receive_depth / self.partners.max(1))
            .clamp(Plan::LEAN.credits, 256)
            .min(self.receive_depth);
        let each_way = ALL_BLOCKS_BYTES / 2 / self.partners.max(1) as usize;
        let blocks = (each_way >> 20).clamp(2, 8);
        Plan {
            credits,
            slots: (credits / 4).max(Plan::LEAN.slots).min(self.send_depth),
            buffer_bytes: 16 << 10,
            blocks: blocks as u32,
            block_bytes: 1 << (each_way / blocks).clamp(64 << 10, 1 << 20).ilog2(),
            reads: self.send_depth.min(MOST_READS),
            queue_pairs: MOST_QUEUE_PAIRS,
        }
    }

    fn budget(&self, devices: usize, plan: Plan) -> Budget {
        let completions = (self.partners + TRIAL_LINKS) * plan.completions(self.ports)
            + self.others * plan.within(&Plan::LEAN).completions(self.ports);
        let each = self.partners as usize * plan.locked_bytes(self.ports)
            + completions.next_power_of_two() as usize * COMPLETION_BYTES;
        Budget { devices, plan, completions, locked_bytes: devices * each }
    }

    /// The best use of so much locked memory that has at least `floor` of what the depths ask for. It gives up devices
    /// before buffers, since each device locks the buffers again.
    pub fn fit(&self, locked_bytes: usize, floor: &Plan) -> Option<Budget> {
        let mut plans = std::iter::successors(Some(self.full_plan()), |plan| plan.with_shorter_queues(floor));
        let plan = plans.find(|&plan| self.budget(1, plan).completions <= self.max_completions)?;
        let fewer_devices = (1..=self.devices).rev().map(|devices| self.budget(devices, plan));
        let leaner = std::iter::successors(Some(plan), |plan| plan.smaller(floor));
        fewer_devices
            .chain(leaner.map(|plan| self.budget(1, plan)))
            .find(|budget| budget.locked_bytes <= locked_bytes)
    }

    /// What a node locks at least that has this plan.
    pub fn locked_bytes_for(&self, plan: &Plan) -> usize {
        self.budget(1, self.full_plan().within(plan)).locked_bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn needs(partners: u32, devices: usize) -> Needs {
        Needs {
            receive_depth: 2048,
            send_depth: 128,
            partners,
            others: 0,
            devices,
            ports: 1,
            max_completions: 1 << 22,
        }
    }

    #[test]
    fn the_links_share_the_depths_and_the_blocks() {
        let plan = |partners| {
            let Plan { credits, slots, blocks, block_bytes, .. } =
                needs(partners, 1).fit(usize::MAX, &Plan::LEAN).unwrap().plan;
            (credits, slots, blocks, block_bytes >> 10)
        };
        assert_eq!(
            [1, 8, 64, 1000].map(plan),
            [(256, 64, 8, 1024), (256, 64, 4, 1024), (32, 8, 2, 256), (8, 4, 2, 64)]
        );
    }

    #[test]
    fn a_limit_takes_devices_before_buffers() {
        let fit = |mebibytes: usize| needs(2, 8).fit(mebibytes << 20, &Plan::LEAN).unwrap();
        let [ample, tight, tiny] = [1024, 100, 4].map(fit);
        assert_eq!([ample, tight, tiny].map(|budget| budget.devices), [8, 2, 1]);
        assert!(ample.plan == tight.plan && tiny.plan.staging_bytes() < 2 << 20);
    }

    #[test]
    fn with_a_hundred_links_the_usual_limit_leaves_only_a_starved_plan() {
        assert_eq!(needs(100, 1).fit(4 << 20, &Plan::LEAN), None);
        let Budget { plan, locked_bytes, .. } = needs(100, 1).fit(4 << 20, &Plan::LEAST).unwrap();
        assert!(locked_bytes >= 100 * (plan.staging_bytes() + PAGE_BYTES));
    }

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn any_depths_get_a_plan_within_every_limit(depths in [0..32u32, 0..32u32], partners in 1..3000u32, more in 0..30u32) {
            let [receive_depth, send_depth] = depths.map(|bits| 1 << bits);
            let needs = Needs { receive_depth, send_depth, max_completions: 32_767, ..needs(partners, 3) };
            let least = needs.locked_bytes_for(&Plan::LEAST);
            let Budget { plan, completions, locked_bytes, .. } = needs.fit(least + (1 << more) - 1, &Plan::LEAST).unwrap();
            prop_assert!(locked_bytes < least + (1 << more) && completions <= needs.max_completions);
            prop_assert!(plan.within(&Plan::LEAST) == Plan::LEAST && plan.credits <= receive_depth && plan.slots <= send_depth);
            prop_assert_eq!(needs.fit(least - 1, &Plan::LEAST), None);
        }
    }
}
