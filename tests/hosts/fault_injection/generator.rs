//! Generates the steps of a seed. They are the same for every host.

use super::steps::{Fault, Interrupt, Reply, Step};

/// SplitMix64, so that no dependency update changes the steps of a seed.
struct Random(u64);

impl Random {
    fn next_below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn choose_item<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.next_below(items.len() as u64) as usize]
    }
}

/// Returns four or five prompts and compactions, each of which launches a headless host once.
pub fn generate_steps(seed: u64) -> Vec<Step> {
    let random = &mut Random(seed);
    let mut steps = vec![generate_prompt(random)];
    for _ in 0..2 + random.next_below(2) {
        let is_rewound = append_branching_steps(random, &mut steps);
        steps.push(if !is_rewound && random.next_below(3) == 0 {
            Step::Compact(generate_summary_faults(random))
        } else {
            generate_prompt(random)
        });
    }
    append_branching_steps(random, &mut steps);
    // A last cycle without faults shows whether the watch and the note still exist.
    steps.push(Step::Prompt([2, 30, 100, 1, 1].map(Reply::Climb).into(), Vec::new()));
    steps
}

/// Returns true if it has appended a rewind.
fn append_branching_steps(random: &mut Random, steps: &mut Vec<Step>) -> bool {
    let can_rewind = steps.len() > 1 && matches!(steps.last(), Some(Step::Prompt(..)));
    let step = match random.next_below(10) {
        0..3 => Step::Fork,
        3..6 if can_rewind => Step::Rewind,
        6 => Step::Resume,
        _ => return false,
    };
    steps.push(step);
    matches!(steps.last(), Some(Step::Rewind))
}

fn generate_prompt(random: &mut Random) -> Step {
    let mut replies = Vec::new();
    for _ in 0..1 + random.next_below(6) {
        replies.push(match random.next_below(10) {
            0..6 => Reply::Climb(generate_growth(random)),
            6 => Reply::SaveNote(generate_growth(random)),
            _ => Reply::Fail(generate_api_fault(random)),
        });
    }
    replies.push(match random.next_below(8) {
        0..2 => Reply::InterruptTool(generate_growth(random), generate_interrupt(random)),
        2..4 => Reply::Fail(Fault::InterruptRequest(generate_interrupt(random))),
        4 => Reply::Fail(Fault::Status(400)),
        _ => Reply::Finish(generate_growth(random)),
    });
    Step::Prompt(replies, generate_summary_faults(random))
}

fn generate_summary_faults(random: &mut Random) -> Vec<Fault> {
    match random.next_below(8) {
        0 => vec![generate_api_fault(random)],
        1 => vec![Fault::Status(400)],
        2 => vec![Fault::InterruptRequest(generate_interrupt(random))],
        _ => Vec::new(),
    }
}

fn generate_growth(random: &mut Random) -> u64 {
    random.choose_item(&[1, 4, 9, 16, 16, 31, 31, 46, 100])
}

fn generate_api_fault(random: &mut Random) -> Fault {
    random.choose_item(&[Fault::Status(429), Fault::Status(500), Fault::Overflow, Fault::TruncatedStream])
}

fn generate_interrupt(random: &mut Random) -> Interrupt {
    random.choose_item(&[Interrupt::Sigint, Interrupt::Sigint, Interrupt::Sigkill, Interrupt::ImmediateSigkill])
}
