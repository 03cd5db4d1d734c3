//! An interval tree: address ranges that may overlap, in an AVL tree whose nodes know the furthest end below them.
//! Every change, and every step of a search, takes logarithmic time.
//!
//! Each range lies in a *lane*, and a search sees one lane. Lanes act as the high bits of an address, so one tree
//! does the work of many.

use crate::os::Extent;
use core::cell::Cell;
use core::hint::select_unpredictable;
use core::iter::successors;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

type Link = Option<&'static Interval>;
/// A lane, and an address in it, as one number.
type Point = u128;

fn point(lane: u16, address: usize) -> Point {
    Point::from(lane) << usize::BITS | address as Point
}

/// A member's node in one tree.
#[derive(Default)]
pub struct Interval {
    children: [Cell<Link>; 2],
    parent: Cell<Link>,
    /// Relaxed: they change only when the member is inserted, and others than the tree may read them.
    start: AtomicUsize,
    end: AtomicUsize,
    furthest_end: Cell<usize>,
    furthest_lane: Cell<u16>,
    lane: Cell<u16>,
    height: Cell<u8>,
    /// How many nodes its subtree has.
    count: Cell<u32>,
}

// SAFETY: the cells are used only through the one tree that the node is in, which needs `&mut` to change them.
unsafe impl Sync for Interval {}

/// The order of a tree: by lane, start, end, and the node's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key(Point, usize, usize);

const LEFT: usize = 0;
const RIGHT: usize = 1;

fn height(link: Link) -> u8 {
    link.map_or(0, |node| node.height.get())
}

fn count(link: Link) -> u32 {
    link.map_or(0, |node| node.count.get())
}

fn furthest(link: Link) -> Point {
    link.map_or(0, |node| point(node.furthest_lane.get(), node.furthest_end.get()))
}

impl Interval {
    pub fn extent(&self) -> Extent {
        Extent { start: self.start.load(Relaxed), end: self.end.load(Relaxed) }
    }

    fn start(&self) -> Point {
        point(self.lane.get(), self.start.load(Relaxed))
    }

    fn end(&self) -> Point {
        point(self.lane.get(), self.end.load(Relaxed))
    }

    fn key(&self) -> Key {
        Key(self.start(), self.end.load(Relaxed), ptr::from_ref(self).addr())
    }

    /// Whether its key is the greater. The starts nearly always decide.
    #[inline(always)]
    fn follows(&self, key: &Key) -> bool {
        if self.start() != key.0 { self.start() > key.0 } else { self.key() > *key }
    }

    fn child(&self, side: usize) -> Link {
        self.children[side].get()
    }

    /// Its height, furthest end and count, as its children give them.
    #[inline(always)]
    fn summary(&self) -> (u8, Point, u32) {
        let (left, right) = (self.child(LEFT), self.child(RIGHT));
        let end = self.end().max(furthest(left)).max(furthest(right));
        (1 + height(left).max(height(right)), end, 1 + count(left) + count(right))
    }

    fn set_furthest(&self, end: Point) {
        self.furthest_lane.set((end >> usize::BITS) as u16);
        self.furthest_end.set(end as usize);
    }

    #[inline(always)]
    fn refresh(&self) {
        let (height, end, count) = self.summary();
        self.height.set(height);
        self.set_furthest(end);
        self.count.set(count);
    }

    fn adopt(&'static self, side: usize, child: Link) {
        self.children[side].set(child);
        child.inspect(|child| child.parent.set(Some(self)));
    }

    /// Lifts the child on one side over this node, and returns it. The caller gives it its parent.
    fn rotate(&'static self, side: usize) -> &'static Self {
        let lifted = self.child(side).expect("the taller side has a child");
        self.adopt(side, lifted.child(1 - side));
        lifted.adopt(1 - side, Some(self));
        self.refresh();
        lifted.refresh();
        lifted
    }

    /// Restores the balance after a change below it, and returns the new root of its subtree.
    #[inline(always)]
    fn rebalance(&'static self) -> &'static Self {
        let (left, right) = (height(self.child(LEFT)), height(self.child(RIGHT)));
        let side = usize::from(right > left);
        let Some(taller) = self.child(side).filter(|_| left.abs_diff(right) > 1) else {
            self.refresh();
            return self;
        };
        if height(taller.child(1 - side)) > height(taller.child(side)) {
            self.adopt(side, Some(taller.rotate(1 - side)));
        }
        self.rotate(side)
    }
}

/// Puts a subtree in the place that `old` had under its parent.
fn replace(root: &mut Link, parent: Link, old: &Interval, new: Link) {
    match parent {
        Some(parent) => parent.adopt(usize::from(parent.child(RIGHT).is_some_and(|right| ptr::eq(right, old))), new),
        None => *root = new.inspect(|new| new.parent.set(None)),
    }
}

/// Rebalances from a node upward, until a subtree is as high and reaches as far as before. Then so does every one above.
fn repair(root: &mut Link, mut link: Link) {
    while let Some(node) = link {
        let (before, parent) = ((height(link), furthest(link)), node.parent.get());
        let top = node.rebalance();
        if !ptr::eq(top, node) {
            replace(root, parent, node, Some(top));
        }
        link = parent.filter(|_| before != (height(Some(top)), furthest(Some(top))));
    }
}

fn insert(root: &mut Link, new: &'static Interval) {
    let (key, end) = (new.key(), new.end());
    let (mut link, mut place) = (*root, None);
    while let Some(node) = link {
        node.count.set(node.count.get() + 1);
        if furthest(link) < end {
            node.set_furthest(end);
        }
        place = link;
        link = select_unpredictable(node.follows(&key), node.child(LEFT), node.child(RIGHT));
    }
    match place {
        Some(parent) => parent.adopt(if parent.follows(&key) { LEFT } else { RIGHT }, Some(new)),
        None => replace(root, None, new, Some(new)),
    }
    repair(root, place);
}

fn remove(root: &mut Link, old: &'static Interval) {
    let (parent, left, right) = (old.parent.get(), old.child(LEFT), old.child(RIGHT));
    let Some(successor) = left.and(successors(right, |node| node.child(LEFT)).last()) else {
        replace(root, parent, old, left.or(right));
        successors(parent, |node| node.parent.get()).for_each(|above| above.count.set(above.count.get() - 1));
        return repair(root, parent);
    };
    // The successor has at most one child, so it comes out by the way above. It then stands in for the old node.
    remove(root, successor);
    replace(root, old.parent.get(), old, Some(successor));
    [LEFT, RIGHT].into_iter().for_each(|side| successor.adopt(side, old.child(side)));
    successor.height.set(old.height.get());
    successor.set_furthest(furthest(Some(old)));
    repair(root, Some(successor));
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
        Self { latest_start: point(lane, range.start), earliest_end: point(lane, range.end), after: Key::default() }
    }

    /// Only those that start at or after this address.
    pub fn starting_from(self, start: usize) -> Self {
        Self { after: Key(point((self.latest_start >> usize::BITS) as u16, start), 0, 0), ..self }
    }

    /// Orders two searches by how far each has come.
    pub fn position(&self) -> impl Ord + use<> {
        self.after
    }

    /// The first node after the last that ends late enough is the answer, unless it starts too late.
    fn first_below(&self, root: Link) -> Link {
        let reaches = |link: Link| link.is_some() && furthest(link) >= self.earliest_end;
        // The lowest node on the way to `after` that is that one, or has it on its right.
        let (mut link, mut holder) = (root, None);
        while let Some(node) = link.filter(|_| reaches(link)) {
            if !node.follows(&self.after) {
                link = node.child(RIGHT);
                continue;
            }
            if node.end() >= self.earliest_end || reaches(node.child(RIGHT)) {
                holder = link;
            }
            link = node.child(LEFT);
        }
        let mut node = holder?;
        while node.start() <= self.latest_start {
            if node.end() >= self.earliest_end {
                return Some(node);
            }
            node = node.child(RIGHT)?;
            while let Some(left) = node.child(LEFT).filter(|&left| reaches(Some(left))) {
                node = left;
            }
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
        insert(&mut self.root, node);
    }

    /// The member is in this tree. It keeps its extent.
    pub fn remove(&mut self, member: &'static A::Member) {
        let node = Self::node_of(member);
        let top = || successors(Some(node), |node| node.parent.get()).last();
        debug_assert!(top().map(ptr::from_ref) == self.root.map(ptr::from_ref), "the member is in this tree");
        remove(&mut self.root, node);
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

    /// How many members overlap a range, which is not empty. Only those that reach in from before it are looked at.
    pub fn count_overlapping(&self, lane: u16, range: Extent) -> usize {
        let starting_before = |address| {
            let (mut link, mut before) = (self.root, 0);
            while let Some(node) = link {
                let is_before = node.start() < point(lane, address);
                before += if is_before { 1 + count(node.child(LEFT)) as usize } else { 0 };
                link = node.child(if is_before { RIGHT } else { LEFT });
            }
            before
        };
        let from_before = |start| self.search(Query::containing(lane, Extent { start, end: range.start + 1 })).count();
        starting_before(range.end) - starting_before(range.start) + range.start.checked_sub(1).map_or(0, from_before)
    }

    /// Checks the order, the balance and the furthest ends, and returns how many members there are.
    pub fn validate(&self) -> usize {
        fn check(link: Link, last: &mut Key) -> usize {
            let Some(node) = link else { return 0 };
            let is_adopted = |child: &Interval| child.parent.get().is_some_and(|parent| ptr::eq(parent, node));
            assert!(node.children.iter().filter_map(Cell::get).all(is_adopted), "an interval has the wrong parent");
            let left = check(node.child(LEFT), last);
            assert!(core::mem::replace(last, node.key()) < node.key(), "an interval tree is out of order");
            assert!(node.summary() == (height(link), furthest(link), count(link)), "an interval misstates its subtree");
            assert!(height(node.child(LEFT)).abs_diff(height(node.child(RIGHT))) <= 1, "an interval tree leans");
            left + 1 + check(node.child(RIGHT), last)
        }
        check(self.root, &mut Key::default())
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
            assert_eq!(tree.count_overlapping(lane, range), tree.search(Query::overlapping(lane, range)).count());
            let from_start = Query::overlapping(lane, range).starting_from(range.start);
            expect(from_start, &|member| member.overlaps(range) && member.start >= range.start);
        }
    }
}
