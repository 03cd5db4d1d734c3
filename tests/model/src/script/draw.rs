//! Draws cases. Each has its own mix of operations, sizes and slots, so that rare states are common in some.

use super::{Ask, BLOCKS, Case, DOMAINS, DomainSpec, FOREIGN_REGIONS, Faults, LEASES, Operation, Part, Setup};
use super::{POOLS, Step, THREADS, Target};
use rdmalloc_core::os::clock::MILLISECOND;
use rdmalloc_core::os::{KIB, MIB};
use rdmalloc_core::register::{AT_RELEASE, Access, Flags, Limits, Mode, Options, Pinning, PoolOptions, Reuse};

/// Where choices come from.
pub enum Dice<'a> {
    Seeded(u64),
    /// A fuzzer's input, and then zeros.
    Bytes(&'a [u8]),
}

impl Dice<'_> {
    pub fn below(&mut self, bound: usize) -> usize {
        let number = match self {
            Dice::Seeded(state) => {
                *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
                let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
                ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as usize
            }
            Dice::Bytes(bytes) => {
                let (used, rest) = bytes.split_at(bytes.len().min(bound.ilog2() as usize / 8 + 1));
                *bytes = rest;
                used.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
            }
        };
        number % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn is_spent(&self) -> bool {
        matches!(self, Dice::Bytes([]))
    }
}

/// What a run of cases is to stress.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// The length of a case. Those with real pinning or long blocks are shorter, as page faults take their time.
    pub steps: usize,
    /// One case in this many runs on io_uring; zero for none.
    pub io_uring_odds: usize,
    /// One domain on the stand-in in this many pages on demand; zero for none.
    pub on_demand_odds: usize,
    pub forks: bool,
    /// Few long blocks, trims, forks and thread switches, whose time goes to the kernel.
    pub is_lean: bool,
}

/// How often each kind of operation comes, in the order of [`Mix::operation`].
const WEIGHTS: [usize; 24] = [
    9000, 4000, 1200, 9000, 1500, 6000, 300, 200, 120, 80, 200, 40, 60, 300, 300, 30, 30, 150, 10, 2, 100, 1500, 40, 10,
];
const OPEN_POOL: usize = 20;
const FORK: usize = 19;
/// Resizing, closing, trims, waits that let memory decay, audits, forks and thread exits.
const SLOW: [usize; 8] = [2, 12, 16, 17, 18, FORK, 22, 23];

struct Mix {
    weights: [usize; WEIGHTS.len()],
    blocks: usize,
    leases: usize,
    domains: usize,
    largest: usize,
    large_odds: usize,
    zeroed_odds: usize,
    accesses: [Access; 4],
    io_uring: bool,
    on_demand_odds: usize,
    concurrent: bool,
}

impl Case {
    pub fn draw(dice: &mut Dice<'_>, profile: Profile) -> Self {
        let mut setup = Setup::draw(dice);
        if profile.is_lean {
            (setup.keep_bytes, setup.huge_pages) = (128 * MIB, false);
        }
        let mix = Mix::draw(dice, profile, &setup);
        let cost = (mix.largest / (2 * MIB)).max(1) * if mix.io_uring || setup.huge_pages { 8 } else { 1 };
        let length = (profile.steps / cost).max(profile.steps.min(200));
        let open = |domain| Step { thread: 0, operation: Operation::Open { domain, spec: mix.domain(dice) } };
        let mut steps: Vec<_> = (0..mix.domains).map(open).collect();
        let (threads, burst, mut thread) =
            (dice.pick(&[1, 2, THREADS, THREADS]), (length / 16).clamp(4, if profile.is_lean { 5000 } else { 200 }), 0);
        let (mut recent, again) = ([None; 4], dice.pick(&[0, 2, 4, 6]));
        while steps.len() < length && !dice.is_spent() {
            if setup.concurrent || dice.one_in(burst) {
                thread = dice.below(threads.max(1 + usize::from(setup.concurrent)));
            }
            let operation = mix.operation(dice);
            steps.push(Step { thread, operation });
            match operation {
                Operation::Close { domain, .. } if !dice.one_in(8) => {
                    steps.push(Step { thread, operation: Operation::Open { domain, spec: mix.domain(dice) } });
                }
                Operation::Acquire { domain, ask, .. } => recent[steps.len() % 4] = Some((domain, ask)),
                _ => {}
            }
            // Asking again for what was asked of late makes the hits.
            while let Some((domain, ask)) = dice.pick(&recent).filter(|_| dice.below(8) >= 8 - again) {
                thread = if setup.concurrent { dice.below(threads.max(2)) } else { thread };
                steps.push(Step {
                    thread,
                    operation: Operation::Acquire { lease: dice.below(mix.leases), domain, ask },
                });
            }
        }
        Self { setup, steps }
    }
}

impl Setup {
    fn draw(dice: &mut Dice<'_>) -> Self {
        Self {
            concurrent: dice.one_in(3),
            reentrant: dice.one_in(4),
            owners_listen: dice.one_in(2),
            waits_for_owners: dice.one_in(3),
            pages_stay: dice.one_in(16),
            huge_pages: dice.one_in(16),
            keep_bytes: dice.pick(&[64 * MIB, 64 * MIB, 64 * MIB, 16 * MIB, 2 * MIB, 0]),
            total_bytes: dice.pick(&[0, 0, 0, 0, 0, 0, 4 * MIB, 16 * MIB]),
            faults: match dice.below(16) {
                14 => Faults::Membarrier(dice.pick(&[0, 5])),
                12 | 13 => Faults::OneIn(dice.pick(&[4, 30, 300])),
                _ => Faults::None,
            },
            validates: false,
        }
    }
}

impl Mix {
    fn draw(dice: &mut Dice<'_>, profile: Profile, setup: &Setup) -> Self {
        let mut weights = WEIGHTS.map(|weight| (weight * dice.pick(&[4, 4, 4, 4, 4, 16, 1, 0])).div_ceil(4));
        weights[0] += 1000;
        if profile.is_lean {
            SLOW.into_iter().for_each(|kind| weights[kind] /= 16);
        }
        weights[FORK] *= usize::from(profile.forks);
        weights[OPEN_POOL] *= usize::from(dice.one_in(2));
        let rights = [Access::LOCAL_WRITE, Access::REMOTE_WRITE, Access::REMOTE_READ, Access::REMOTE_ATOMIC];
        let mut access = || {
            let ordering = if dice.one_in(8) { Access::RELAXED_ORDERING } else { Access::LOCAL_READ };
            rights.into_iter().filter(|_| dice.one_in(4)).fold(ordering, |all, right| all | right)
        };
        let (usual, other) = (access(), access());
        Self {
            accesses: [usual, usual, other, access()],
            weights,
            blocks: dice.pick(&[3, 8, 8, 24, 24, 64, BLOCKS]),
            leases: dice.pick(&[1, 2, 4, 4, 12, 32, LEASES]),
            domains: 1 + dice.below(DOMAINS),
            largest: match dice.below(32) {
                _ if profile.is_lean => 300 * KIB,
                31 => 160 * MIB,
                25.. => 12 * MIB,
                _ => 400 * KIB,
            },
            large_odds: dice.pick(&[2, 4, 8, 8, 40]),
            zeroed_odds: if profile.is_lean { 256 } else { 16 },
            io_uring: profile.io_uring_odds != 0 && dice.one_in(profile.io_uring_odds),
            on_demand_odds: profile.on_demand_odds,
            concurrent: setup.concurrent,
        }
    }

    fn size(&self, dice: &mut Dice<'_>) -> usize {
        match (dice.one_in(self.large_odds), dice.below(8)) {
            (true, 0..4) => 100 * KIB + dice.below(200 * KIB),
            (true, _) => dice.below(self.largest),
            (false, 0) => dice.below(128 * KIB),
            (false, 1) => dice.pick(&[0, 16, 4 * KIB, 16 * KIB, 64 * KIB, 112 * KIB]),
            (false, 2) => dice.below(8 * KIB),
            (false, _) => dice.below(64),
        }
    }

    fn limits(dice: &mut Dice<'_>) -> Limits {
        Limits {
            max_bytes: dice.pick(&[0, 0, 0, 0, usize::MAX, 300 * KIB, 2 * MIB, 16 * MIB]),
            max_regions: dice.pick(&[0, 0, 0, 0, usize::MAX, 1, 4, 16]),
            idle_ns: dice.pick(&[0, 0, 0, 0, 0, AT_RELEASE, 4 * MILLISECOND, 900 * MILLISECOND]),
        }
    }

    fn domain(&self, dice: &mut Dice<'_>) -> DomainSpec {
        let on_demand = !self.io_uring && self.on_demand_odds != 0 && dice.one_in(self.on_demand_odds);
        let pinning = if on_demand { Pinning::OnDemand { implicit: dice.one_in(2) } } else { Pinning::Pages };
        let options = Options {
            reuse: dice.pick(&[None, Some(Reuse::Revoke), Some(Reuse::Keep), Some(Reuse::Keep)]),
            flags: Flags { defer: dice.one_in(5), background: dice.one_in(2), on_demand, ..Flags::default() },
            limits: Self::limits(dice),
            max_region_length: dice.pick(&[0, 0, 0, 0, 0, 0, 100_000, 3 * MIB]),
        };
        DomainSpec { options, io_uring: self.io_uring, pinning, room: dice.pick(&[0, 0, 0, 0, 3, 12]) }
    }

    fn part(dice: &mut Dice<'_>) -> Part {
        match dice.below(32) {
            0..14 => Part::WHOLE,
            14..24 => Part(dice.below(8) << 13, 1 << dice.below(17)),
            31 => Part(dice.below(1 << 16), 0),
            _ => Part(dice.below(1 << 16), 1 + dice.below(1 << 16)),
        }
    }

    fn target(&self, dice: &mut Dice<'_>) -> Target {
        match dice.below(24) {
            23 => Target::Static,
            22 => Target::Mapping,
            21 => Target::Across(dice.below(self.blocks)),
            _ => Target::Block(dice.below(self.blocks)),
        }
    }

    fn ask(&self, dice: &mut Dice<'_>) -> Ask {
        let mode = Mode { exact: dice.one_in(12), hit_only: dice.one_in(16), loose: dice.one_in(40) };
        let (target, part) = (self.target(dice), Self::part(dice));
        Ask { target, part, access: dice.pick(&self.accesses), mode, twice: dice.one_in(4) }
    }

    fn operation(&self, dice: &mut Dice<'_>) -> Operation {
        let mut left = dice.below(self.weights.iter().sum());
        let kind =
            self.weights.iter().take_while(|&&weight| left.checked_sub(weight).map(|less| left = less).is_some());
        let (kind, block) = (kind.count(), dice.below(self.blocks));
        let (lease, domain) = (dice.below(self.leases), dice.below(self.domains));
        let alignment = |dice: &mut Dice<'_>| if dice.one_in(12) { 1 << dice.below(23) } else { 16 };
        match kind {
            0 => Operation::Allocate {
                block,
                size: self.size(dice),
                alignment: alignment(dice),
                zeroed: dice.one_in(self.zeroed_odds),
            },
            1 => Operation::Free { block, sized: dice.one_in(2) },
            2 => Operation::Reallocate { block, size: self.size(dice).max(1) },
            3 => Operation::Acquire { lease, domain, ask: self.ask(dice) },
            4 => Operation::Transfer { lease },
            5 => Operation::Release { lease },
            6 => Operation::Revoke { lease },
            7 => Operation::Invalidate { target: self.target(dice), part: Self::part(dice) },
            8 => Operation::Open { domain, spec: self.domain(dice) },
            9 => Operation::Flush { domain },
            10 => Operation::Progress { domain },
            11 => Operation::SetLimits { domain, limits: Self::limits(dice) },
            12 => Operation::Close { domain, releases_first: dice.one_in(3) },
            13 => Operation::HoldForeign { region: dice.below(FOREIGN_REGIONS), block, part: Self::part(dice) },
            14 => Operation::DropForeign { region: dice.below(FOREIGN_REGIONS) },
            15 => Operation::MakeRoom { regions: 1 + dice.below(4) },
            16 => Operation::Trim,
            17 => Operation::Wait { milliseconds: if self.concurrent { 0 } else { 1 << dice.below(12) } },
            18 => Operation::Audit,
            FORK => Operation::Fork { hides_pinned: !dice.one_in(4) },
            OPEN_POOL => {
                let (initial_bytes, max_bytes) =
                    dice.pick(&[(4 * KIB, 0), (200 * KIB, 0), (0, 0), (64 * KIB, MIB), (0, 90_000)]);
                let options = PoolOptions { access: dice.pick(&self.accesses), initial_bytes, max_bytes };
                Operation::OpenPool { pool: dice.below(POOLS), domain, options }
            }
            21 => {
                let (pool, size) = (dice.below(POOLS), self.size(dice) % (4 * MIB));
                Operation::AllocateInPool { pool, block, size, alignment: alignment(dice) }
            }
            22 => Operation::ClosePool { pool: dice.below(POOLS), frees_first: dice.one_in(2) },
            _ => Operation::ExitThread,
        }
    }
}
