//! An interval tree: address ranges that may overlap, in an AVL tree whose nodes know the furthest end below them.
//! Every change, and every step of a search, takes logarithmic time.
//!
//! Each range lies in a *lane*, and a search sees one lane. Lanes act as the high bits of an address, so one tree
//! does the work of many.

use crate::os::Extent;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

type Link = Option<&'static Interval>;
/// A lane, and an address in it.
type Point = (u16, usize);

/// A member's node in one tree.
#[derive(Default)]
pub struct Interval {
    children: [Cell<Link>; 2],
    /// Relaxed: they change only when the member is inserted, and others than the tree may read them.
    start: AtomicUsize,
    end: AtomicUsize,
    furthest_end: Cell<usize>,
    furthest_lane: Cell<u16>,
    lane: Cell<u16>,
    height: Cell<u8>,
}

// SAFETY: the cells are used only through the one tree that the node is in, which needs `&mut` to change them.
unsafe impl Sync for Interval {}

/// The order of a tree: by lane, start, end, and the node's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key(u16, usize, usize, usize);

const LEFT: usize = 0;
const RIGHT: usize = 1;

fn height(link: Link) -> u8 {
    link.map_or(0, |node| node.height.get())
}

impl Interval {
    pub fn extent(&self) -> Extent {
        Extent { start: self.start.load(Relaxed), end: self.end.load(Relaxed) }
    }

    fn key(&self) -> Key {
        Key(self.lane.get(), self.extent().start, self.extent().end, ptr::from_ref(self).addr())
    }

    fn child(&self, side: usize) -> Link {
        self.children[side].get()
    }

    fn side_of(&self, key: &Key) -> usize {
        usize::from(*key > self.key())
    }

    fn furthest(&self) -> Point {
        (self.furthest_lane.get(), self.furthest_end.get())
    }

    /// Its height and furthest end, as its children give them.
    fn summary(&self) -> (u8, Point) {
        let own = (1, (self.lane.get(), self.extent().end));
        let with = |(height, furthest): (u8, Point), child: Link| {
            child.map_or((height, furthest), |child| {
                (height.max(child.height.get() + 1), furthest.max(child.furthest()))
            })
        };
        with(with(own, self.child(LEFT)), self.child(RIGHT))
    }

    fn refresh(&self) {
        let (height, (lane, end)) = self.summary();
        self.height.set(height);
        self.furthest_lane.set(lane);
        self.furthest_end.set(end);
    }

    /// Lifts the child on one side into this node's place, and returns it.
    fn rotate(&'static self, side: usize) -> &'static Self {
        let lifted = self.child(side).expect("the taller side has a child");
        self.children[side].set(lifted.children[1 - side].replace(Some(self)));
        self.refresh();
        lifted.refresh();
        lifted
    }

    /// Restores the balance after a change below it, and returns the new root of its subtree.
    fn rebalance(&'static self) -> &'static Self {
        let (left, right) = (height(self.child(LEFT)), height(self.child(RIGHT)));
        let side = usize::from(right > left);
        let Some(taller) = self.child(side).filter(|_| left.abs_diff(right) > 1) else {
            self.refresh();
            return self;
        };
        if height(taller.child(1 - side)) > height(taller.child(side)) {
            self.children[side].set(Some(taller.rotate(1 - side)));
        }
        self.rotate(side)
    }
}

/// A subtree's new root, and whether its height or furthest end has changed. If not, nothing above it has.
type Changed = (Link, bool);

/// Changes the subtree on a key's side of a node.
#[inline]
fn change_below(root: &'static Interval, key: &Key, change: impl FnOnce(Link) -> Changed) -> Changed {
    let link = &root.children[root.side_of(key)];
    let (child, has_changed) = change(link.get());
    link.set(child);
    if !has_changed {
        return (Some(root), false);
    }
    let before = (root.height.get(), root.furthest());
    let root = root.rebalance();
    (Some(root), before != (root.height.get(), root.furthest()))
}

fn insert(root: Link, new: &'static Interval, key: &Key) -> Changed {
    root.map_or((Some(new), true), |root| change_below(root, key, |child| insert(child, new, key)))
}

fn remove(root: Link, old: &Interval, key: &Key) -> Changed {
    let root = root.expect("the member is in this tree");
    if !ptr::eq(root, old) {
        return change_below(root, key, |child| remove(child, old, key));
    }
    let Some(successor) = core::iter::successors(root.child(RIGHT), |node| node.child(LEFT)).last() else {
        return (root.child(LEFT), true);
    };
    successor.children[RIGHT].set(remove(root.child(RIGHT), successor, &successor.key()).0);
    successor.children[LEFT].set(root.child(LEFT));
    (Some(successor.rebalance()), true)
}

/// The ranges of a lane that start at or before one address, and end at or after another. It remembers the last
/// one that it found, and borrows nothing, so the tree may change between the steps of a search.
#[derive(Clone, Copy)]
pub struct Query {
    latest_start: Point,
    earliest_end: Point,
    after: Key,
}

impl Query {
    /// The range is not empty.
    pub fn overlapping(lane: u16, range: Extent) -> Self {
        Self::containing(lane, Extent { start: range.end - 1, end: range.start + 1 })
    }

    pub fn containing(lane: u16, range: Extent) -> Self {
        Self { latest_start: (lane, range.start), earliest_end: (lane, range.end), after: Key::default() }
    }

    /// Only those that start at or after this address.
    pub fn starting_from(self, start: usize) -> Self {
        Self { after: Key(self.latest_start.0, start, 0, 0), ..self }
    }

    /// Orders two searches by how far each has come.
    pub fn position(&self) -> impl Ord + use<> {
        self.after
    }

    fn first_below(&self, mut link: Link) -> Link {
        while let Some(node) = link.filter(|node| node.furthest() >= self.earliest_end) {
            let key @ Key(lane, start, end, _) = node.key();
            if key > self.after {
                if let Some(found) = self.first_below(node.child(LEFT)) {
                    return Some(found);
                } else if (lane, start) > self.latest_start {
                    return None;
                } else if (lane, end) >= self.earliest_end {
                    return Some(node);
                }
            }
            link = node.child(RIGHT);
        }
        None
    }
}

/// Names the field by which a type is a member of a tree.
///
/// # Safety
/// A field of type [`Interval`] lies at `OFFSET` in a `Member`, and is in at most one tree at a time.
pub unsafe trait Adapter {
    type Member: 'static;
    const OFFSET: usize;
}

pub struct IntervalTree<A> {
    root: Link,
    adapter: PhantomData<fn() -> A>,
}

impl<A: Adapter> IntervalTree<A> {
    pub const EMPTY: Self = Self { root: None, adapter: PhantomData };

    fn node_of(member: &'static A::Member) -> &'static Interval {
        // SAFETY: `Adapter` promises the field. The provenance is exposed for the way back.
        unsafe { &*ptr::with_exposed_provenance(ptr::from_ref(member).expose_provenance() + A::OFFSET) }
    }

    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub fn insert(&mut self, member: &'static A::Member, lane: u16, extent: Extent) {
        debug_assert!(!extent.is_empty());
        let node = Self::node_of(member);
        node.start.store(extent.start, Relaxed);
        node.end.store(extent.end, Relaxed);
        node.lane.set(lane);
        node.children.iter().for_each(|child| child.set(None));
        node.refresh();
        self.root = insert(self.root, node, &node.key()).0;
    }

    /// The member is in this tree. It keeps its extent.
    pub fn remove(&mut self, member: &'static A::Member) {
        let node = Self::node_of(member);
        self.root = remove(self.root, node, &node.key()).0;
    }

    /// The next member that the query matches, by start and then by end.
    pub fn next(&self, query: &mut Query) -> Option<&'static A::Member> {
        let node = query.first_below(self.root)?;
        query.after = node.key();
        // SAFETY: only `insert` adds nodes, each of which lies in a member that lives for good.
        Some(unsafe { &*ptr::with_exposed_provenance(ptr::from_ref(node).addr() - A::OFFSET) })
    }

    pub fn search(&self, mut query: Query) -> impl Iterator<Item = &'static A::Member> {
        core::iter::from_fn(move || self.next(&mut query))
    }

    /// Checks the order, the balance and the furthest ends, and returns how many members there are.
    pub fn validate(&self) -> usize {
        fn count(link: Link, last: &mut Key) -> usize {
            let Some(node) = link else { return 0 };
            let left = count(node.child(LEFT), last);
            assert!(core::mem::replace(last, node.key()) < node.key(), "an interval tree is out of order");
            assert!(node.summary() == (node.height.get(), node.furthest()), "an interval misstates its subtree");
            assert!(height(node.child(LEFT)).abs_diff(height(node.child(RIGHT))) <= 1, "an interval tree leans");
            left + 1 + count(node.child(RIGHT), last)
        }
        count(self.root, &mut Key::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{boxed::Box, vec::Vec};

    // SAFETY: it is its own field.
    unsafe impl Adapter for Interval {
        type Member = Self;
        const OFFSET: usize = 0;
    }

    #[test]
    fn finds_exactly_what_a_query_asks_for() {
        let all_ranges = || (0..24).flat_map(|start| (1..20).map(move |length| Extent::at(start, length)));
        let (mut tree, mut members) = (IntervalTree::<Interval>::EMPTY, Vec::<&'static Interval>::new());
        for (number, range) in all_ranges().chain(all_ranges()).enumerate() {
            let random = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            members.push(Box::leak(Box::default()));
            tree.insert(members[members.len() - 1], (random % 3) as u16, range);
            if random % 5 < 2 {
                tree.remove(members.swap_remove(random / 5 % members.len()));
            }
            assert_eq!(tree.validate(), members.len());
        }
        members.sort_by_key(|member| member.key());
        for (range, lane) in all_ranges().chain([Extent::ALL, Extent::at(100, 1)]).zip((0..4).cycle()) {
            let expect = |query, is_wanted: &dyn Fn(Extent) -> bool| {
                let wanted = members.iter().filter(|member| member.lane.get() == lane && is_wanted(member.extent()));
                assert!(tree.search(query).map(Interval::key).eq(wanted.map(|member| member.key())), "{range:?}");
            };
            expect(Query::overlapping(lane, range), &|member| member.overlaps(range));
            expect(Query::containing(lane, range), &|member| member.contains(range));
            let from_start = Query::overlapping(lane, range).starting_from(range.start);
            expect(from_start, &|member| member.overlaps(range) && member.start >= range.start);
        }
    }
}
