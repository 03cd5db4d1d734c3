//! Adds to a case what a transport with peers does: clones, hooks, retiring, and peers that are slow to answer.
//!
//! It is a pass of its own, so that a seed without it goes on giving the same case.

use super::{Case, Dice, LEASES, Operation, Step};

impl Case {
    pub fn with_peers(self, dice: &mut Dice<'_>) -> Self {
        let mut steps = Vec::new();
        for step in self.steps {
            steps.push(step);
            steps.extend(follow_up(step.operation, dice).map(|operation| Step { operation, ..step }));
        }
        Self { steps, ..self }
    }
}

fn follow_up(last: Operation, dice: &mut Dice<'_>) -> Option<Operation> {
    // The case itself releases the lowest slots, and seldom the others.
    let clone = dice.pick(&[0, 1, 2, 3, LEASES - 1]);
    Some(match (last, dice.below(32)) {
        (Operation::Open { domain, .. }, 0..16) => Operation::SetHooks { domain },
        (Operation::Acquire { lease, .. }, 0..3) | (Operation::Transfer { lease }, 0..16) => {
            Operation::Clone { lease, clone }
        }
        (Operation::Acquire { ask, .. }, 3) => Operation::Retire { target: ask.target, part: ask.part },
        (Operation::Acquire { domain, .. }, 4) => Operation::SlowPeers { domain, are_slow: dice.one_in(3) },
        (Operation::Acquire { domain, .. }, 5) => Operation::Progress { domain },
        _ => return None,
    })
}
