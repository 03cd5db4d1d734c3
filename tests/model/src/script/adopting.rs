//! Adds adopted memory to a case, requests for at least some rights, and domains whose regions must not overlap.
//!
//! It is a pass of its own, so that a seed without it goes on giving the same case.

use super::{ADOPTED, Case, Dice, Operation, Step, Target};

impl Case {
    pub fn with_adopting(self, dice: &mut Dice<'_>) -> Self {
        let (overlap_odds, mut steps) = (dice.pick(&[1, 2, usize::MAX]), Vec::new());
        for mut step in self.steps {
            let mut first = None;
            match &mut step.operation {
                Operation::Open { spec, .. } => {
                    spec.options.flags.no_overlap = !spec.options.flags.on_demand && dice.one_in(overlap_odds);
                }
                Operation::Acquire { ask, .. } => {
                    ask.access = if dice.one_in(4) { ask.access.or_more() } else { ask.access };
                    first = divert(&mut ask.target).and_then(|range| change(range, dice));
                }
                Operation::Invalidate { target, .. } | Operation::Retire { target, .. } => _ = divert(target),
                // A region may then be all of a data segment, without which no child could run.
                Operation::Fork { hides_pinned } => *hides_pinned &= overlap_odds == usize::MAX,
                _ => {}
            }
            steps.extend(first.map(|operation| Step { operation, ..step }));
            steps.push(step);
        }
        Self { steps, ..self }
    }
}

/// Has a third of the blocks stand for adopted ranges, so that requests that were repeated still are.
fn divert(target: &mut Target) -> Option<usize> {
    let Target::Block(block) = *target else { return None };
    let range = (block % 3 == 2).then_some(block / 3 % ADOPTED)?;
    *target = Target::Adopted(range);
    Some(range)
}

fn change(range: usize, dice: &mut Dice<'_>) -> Option<Operation> {
    match dice.below(32) {
        0..8 => Some(Operation::Adopt { range, has_identity: dice.one_in(2) }),
        8 => Some(Operation::Disown { range, releases_first: dice.one_in(2) }),
        9 => Some(Operation::ReplaceAllocation { range }),
        _ => None,
    }
}
