//! Adds to a case pools that serve several domains, that shrink, and that have mappings of their own.
//!
//! It is a pass of its own, so that a seed without it goes on giving the same case.

use super::{Case, DOMAINS, Dice, Operation, Step, Target};
use rdmalloc_core::register::Access;

impl Case {
    pub fn with_pools(self, dice: &mut Dice<'_>) -> Self {
        let (mut steps, mut rights) = (Vec::new(), Access::LOCAL_WRITE);
        for step in self.steps {
            let mut add = |operation| steps.push(Step { operation, ..step });
            match step.operation {
                Operation::OpenPool { pool, domain, options } if dice.one_in(3) => {
                    add(Operation::OpenBoundPool { pool, domain, options })
                }
                // Attachments get the rights that acquires ask for, so that those can hit.
                Operation::Acquire { ask, .. } if matches!(ask.target, Target::Block(_)) => {
                    rights = Access::from_bits(ask.access.bits()).unwrap_or(rights);
                    add(step.operation);
                }
                operation => add(operation),
            }
            let (Operation::OpenPool { pool, .. } | Operation::AllocateInPool { pool, .. }) = step.operation else {
                continue;
            };
            match dice.below(8) {
                0 | 1 => add(Operation::AttachPool { pool, domain: dice.below(DOMAINS), access: rights }),
                2 => add(Operation::TrimPool { pool, frees_first: dice.one_in(4) }),
                _ => {}
            }
        }
        Self { steps, ..self }
    }
}
