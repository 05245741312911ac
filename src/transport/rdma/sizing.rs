//! How a device's staging memory and queues are shared out. `docs/rdma.md` gives it as a formula.

/// The most reads that a connection has under way.
pub(super) const MOST_READS: u32 = 16;
const MOST_SHARED_SLOTS: u32 = 512;
/// Shallow queues get larger slots, until they take this much.
const USUAL_BYTES: usize = 64 << 20;
const SLOT_BYTES: [usize; 3] = [4 << 10, 16 << 10, 128 << 10];

/// What a device could use, already within its limits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wishes {
    pub receive_depth: u32,
    pub send_depth: u32,
    /// The connections that it may have at once. Each owns a slot, so that none can starve another.
    pub rails: u32,
    pub max_completions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub slot_bytes: usize,
    pub receives: u32,
    pub shared_slots: u32,
    pub rails: u32,
    pub send_depth: u32,
}

impl Plan {
    pub fn bytes(&self) -> usize {
        (self.receives + self.shared_slots + self.rails) as usize * self.slot_bytes
    }

    /// Every receive and every work request may have a completion waiting, so the queue cannot overrun.
    pub fn completions(&self) -> u32 {
        self.receives + self.rails * self.send_depth
    }
}

impl Wishes {
    pub fn least_bytes(&self) -> usize {
        (self.rails as usize + 1) * SLOT_BYTES[0]
    }

    /// The best use of at most `budget` bytes, unless that is too little or the device has too few completions.
    pub fn plan(&self, budget: usize) -> Option<Plan> {
        let (rails, [least, usual, most]) = (self.rails, SLOT_BYTES);
        let receives = self.receive_depth.min(self.max_completions / 2);
        let shared = self.send_depth.saturating_mul(4).min(MOST_SHARED_SLOTS);
        let wanted = receives as usize + shared as usize + rails as usize;
        let smallest = if budget / usual >= 4 * rails as usize { usual } else { least };
        let slot_bytes = 1 << (budget.min(USUAL_BYTES) / wanted).clamp(smallest, most).ilog2();
        let spare = (wanted.min(budget / slot_bytes) as u32).checked_sub(rails).filter(|&spare| spare > 0)?;
        let receives = receives.min(spare - shared.min(spare / 2));
        let shared_slots = shared.min(spare - receives);
        let room = (self.max_completions - receives) / rails;
        let send_depth = self.send_depth.min(room).min(shared_slots + 1 + MOST_READS);
        if receives == 0 || send_depth == 0 {
            return None;
        }
        Some(Plan { slot_bytes, receives, shared_slots, rails, send_depth })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_defaults_get_their_depths() {
        let wishes = Wishes { receive_depth: 2048, send_depth: 128, rails: 10, max_completions: 32_767 };
        let plan =
            Plan { slot_bytes: 16 << 10, receives: 2048, shared_slots: 512, rails: 10, send_depth: 128 };
        assert_eq!(wishes.plan(usize::MAX), Some(plan));
    }

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn any_depths_get_a_plan_within_every_limit(depths in [0..32u32, 0..32u32], rails in 1..3000u32, more in 0..30u32) {
            let [receive_depth, send_depth] = depths.map(|bits| 1 << bits);
            let wishes = Wishes { receive_depth, send_depth, rails, max_completions: 32_767 };
            let budget = wishes.least_bytes() + (1 << more) - 1;
            let plan = wishes.plan(budget).unwrap();
            prop_assert!(plan.bytes() <= budget && plan.completions() <= wishes.max_completions);
            prop_assert!((1..=receive_depth).contains(&plan.receives) && (1..=send_depth).contains(&plan.send_depth));
            prop_assert_eq!(wishes.plan(wishes.least_bytes() - 1), None);
        }
    }
}
