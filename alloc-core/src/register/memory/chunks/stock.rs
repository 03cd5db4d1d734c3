//! A pool's free memory: runs that have vacant blocks, and the chunks' free units.

use super::chunk::{Block, Chunk, Run};
use super::classes::CLASS_COUNT;
use super::shape::{self, Shape, UNIT};
use crate::os::order::{Rank, Ranked};
use crate::os::set_bits;
use core::sync::atomic::Ordering::Relaxed;
use intrusive_collections::{LinkedList, LinkedListLink, intrusive_adapter};

intrusive_adapter!(RunAdapter = &'static Run: Run { link => LinkedListLink });
intrusive_adapter!(pub ChunkAdapter = &'static Chunk: Chunk { link => LinkedListLink });

pub type ChunkList = LinkedList<ChunkAdapter>;

pub struct Stock {
    /// The oldest first, so that the newest are the last to be cut up.
    chunks: ChunkList,
    /// For each class, the runs that have both a vacant block and another.
    partly_vacant: [LinkedList<RunAdapter>; CLASS_COUNT],
    /// Those that are all vacant. They stay cut until other blocks need the room, as a burst is likely to come again.
    idle: [LinkedList<RunAdapter>; CLASS_COUNT],
    pub total_bytes: usize,
    pub lent_bytes: usize,
    /// The threads' caches are closed, and are to stay so.
    pub(super) is_recalling: bool,
}

impl Ranked for Stock {
    const RANK: Rank = Rank::PoolStock;
}

impl Run {
    fn chunk(&self) -> &'static Chunk {
        self.chunk.get().expect("a run that was cut has a chunk")
    }

    /// For one that is all vacant, and in no list.
    fn merge(&self) {
        let first = self.offset.get() / UNIT;
        self.chunk().free_units.give(first..first + self.length.load(Relaxed) / UNIT);
    }
}

impl Chunk {
    fn units(&self) -> usize {
        self.extent().len() / UNIT
    }

    fn is_empty(&self) -> bool {
        self.free_units.count() == self.units()
    }

    fn cut_run(&'static self, shape: Shape) -> Option<&'static Run> {
        let (units, phase) = (shape.run_length / UNIT, self.extent().start % shape.alignment / UNIT);
        let first = self.free_units.take(units, shape.alignment / UNIT, phase, shape.tries)?;
        self.run_starts[first..first + units].iter().for_each(|start| start.store(first as u32, Relaxed));
        let run = &self.runs[first];
        let block_length = shape.class.map_or(shape.run_length, shape::block_length);
        run.block_length.store(block_length, Relaxed);
        run.length.store(shape.run_length, Relaxed);
        run.chunk.set(Some(self));
        run.offset.set(first * UNIT);
        run.vacant.set(shape.class.map_or(1, shape::all_blocks));
        // SAFETY: the unit was free, so the run is in no list. A link of zeros would say otherwise.
        unsafe { run.link.force_unlink() };
        Some(run)
    }
}

impl Stock {
    pub const fn new() -> Self {
        Self {
            chunks: ChunkList::new(ChunkAdapter::NEW),
            partly_vacant: [const { LinkedList::new(RunAdapter::NEW) }; _],
            idle: [const { LinkedList::new(RunAdapter::NEW) }; _],
            total_bytes: 0,
            lent_bytes: 0,
            is_recalling: false,
        }
    }

    pub fn add(&mut self, chunk: &'static Chunk) {
        chunk.free_units.give(0..chunk.units());
        self.total_bytes += chunk.extent().len();
        self.chunks.push_back(chunk);
    }

    /// The bytes in chunks that have no block out.
    pub fn empty_bytes(&mut self) -> usize {
        self.merge_idle_runs();
        self.chunks.iter().filter(|chunk| chunk.is_empty()).map(|chunk| chunk.extent().len()).sum()
    }

    /// The first chunk, or the one after a chunk of this stock.
    pub fn chunk_after(&self, last: Option<&'static Chunk>) -> Option<&'static Chunk> {
        let Some(last) = last else { return self.chunks.front().clone_pointer() };
        assert!(last.link.is_linked());
        // SAFETY: a chunk is in no other list but while it is withdrawn, under the growth mutex that the caller holds.
        unsafe { self.chunks.cursor_from_ptr(last) }.peek_next().clone_pointer()
    }

    /// Takes out empty chunks, the oldest first, until they have this many bytes.
    pub fn withdraw_empty(&mut self, mut bytes: usize) -> ChunkList {
        self.withdraw_empty_if(|chunk| {
            let is_wanted = bytes > 0;
            bytes = bytes.saturating_sub(chunk.extent().len());
            is_wanted
        })
    }

    pub fn withdraw_empty_if(&mut self, mut is_wanted: impl FnMut(&Chunk) -> bool) -> ChunkList {
        self.merge_idle_runs();
        let (mut withdrawn, mut cursor) = (ChunkList::new(ChunkAdapter::NEW), self.chunks.front_mut());
        while let Some(chunk) = cursor.as_cursor().clone_pointer() {
            if chunk.is_empty() && is_wanted(chunk) {
                cursor.remove();
                chunk.free_units.take(chunk.units(), 1, 0, 0);
                self.total_bytes -= chunk.extent().len();
                withdrawn.push_back(chunk);
            } else {
                cursor.move_next();
            }
        }
        withdrawn
    }

    /// False if there were none.
    fn merge_idle_runs(&mut self) -> bool {
        self.idle.iter_mut().flat_map(LinkedList::take).map(Run::merge).count() > 0
    }

    fn cut_run(&mut self, shape: Shape) -> Option<&'static Run> {
        let cut = |chunks: &ChunkList| {
            let mut cursor = chunks.cursor();
            core::iter::from_fn(|| (cursor.move_next(), cursor.clone_pointer()).1)
                .find_map(|chunk| chunk.cut_run(shape))
        };
        // A large block takes the lowest place that it can, which lets the newer chunks drain.
        if shape.class.is_none() {
            self.merge_idle_runs();
        }
        cut(&self.chunks).or_else(|| self.merge_idle_runs().then(|| cut(&self.chunks))?)
    }

    pub fn take(&mut self, shape: Shape) -> Option<Block> {
        let Some(class) = shape.class else { return self.cut_run(shape).and_then(|run| self.take_from(run, 1).next()) };
        if self.partly_vacant[class].is_empty() && self.idle[class].is_empty() {
            let run = self.cut_run(shape)?;
            self.idle[class].push_front(run);
        }
        self.take_vacant(class, 1)?.next()
    }

    /// At least one small block and at most so many, all of one run that is cut already.
    #[inline]
    pub fn take_vacant(&mut self, class: usize, most: usize) -> Option<impl Iterator<Item = Block> + use<>> {
        let run = self.partly_vacant[class].pop_front().or_else(|| self.idle[class].pop_front())?;
        let blocks = self.take_from(run, most);
        if run.vacant.get() != 0 {
            self.partly_vacant[class].push_front(run);
        }
        Some(blocks)
    }

    #[inline]
    fn take_from(&mut self, run: &Run, most: usize) -> impl Iterator<Item = Block> + use<> {
        let (vacant, length, chunk) = (run.vacant.get(), run.block_length.load(Relaxed), run.chunk());
        for index in set_bits(vacant).take(most) {
            run.vacant.set(run.vacant.get() ^ 1 << index);
            self.lent_bytes += length;
        }
        let start = chunk.extent().start + run.offset.get();
        set_bits(vacant ^ run.vacant.get()).map(move |index| Block { chunk, address: start + index * length })
    }

    /// Takes back a block that has no mark.
    #[inline]
    pub fn give(&mut self, Block { chunk, address }: Block, class: Option<usize>) {
        let offset = address - chunk.extent().start;
        let run = &chunk.runs[chunk.run_starts[offset / UNIT].load(Relaxed) as usize];
        self.lent_bytes -= run.block_length.load(Relaxed);
        let Some(class) = class else { return run.merge() };
        let (before, bit) = (run.vacant.get(), 1 << shape::index_in_run(class, offset - run.offset.get()));
        debug_assert!(before & bit == 0);
        run.vacant.set(before | bit);
        if before | bit == shape::all_blocks(class) {
            if before != 0 {
                // SAFETY: a run that had both a vacant block and another is in this list.
                unsafe { self.partly_vacant[class].cursor_mut_from_ptr(run) }.remove();
            }
            self.idle[class].push_front(run);
        } else if before == 0 {
            self.partly_vacant[class].push_back(run);
        }
    }
}
