//! Grows a large block without copying it: where it is, or by moving its page tables.

use super::{HUGE, Span, State, canaries, grow, holder, huge_pages, map, store, take};
use crate::os::{Extent, SLICE, pages, settings, text};

/// Returns the span, with the payload at the same offset, or `None` with the block as it was. `length` is whole slices.
pub fn grow_large(span: &'static Span, length: usize, alignment: usize) -> Option<&'static Span> {
    if grow::extend(span, length).is_some() {
        return Some(span);
    }
    if span.len() < HUGE || settings::pages_must_stay() || pages::is_called_back() || !holder::may_move(span.extent()) {
        return None;
    }
    let mapping = grow::map_anywhere(length, alignment.max(SLICE))?;
    let target = grow::describe_new(mapping)?;
    let source = span.extent();
    pages::announce_release(source);
    canaries::forget(source);
    span.set_state(State::InTransit);
    map::point(source, None);
    let left_mapped = move_pages(source, mapping.start);
    huge_pages::follow(source, mapping.start);
    let addition = Extent { start: mapping.start + source.len(), ..mapping };
    take::choose_page_size(addition, Extent::default(), Extent::default(), &grow::growth_of(span, length));

    let mut store = store::lock();
    store.mapped_bytes -= source.len() - left_mapped;
    target.set_payload(Extent::at(mapping.start + (span.base() - source.start), span.payload().len()));
    target.node.set(span.node.get());
    target.history.set(span.history.get());
    target.inherited.set(span.inherited.take());
    store.recycle(span);
    target.set_state(State::Large);
    grow::note_vacancy(source);
    Some(target)
}

/// Returns the bytes of `source` that could not be unmapped.
fn move_pages(source: Extent, target: usize) -> usize {
    // Before Linux 6.17 one call moves one mapping, and a block that has grown in place may be
    // several. Only the pieces that lie across a seam are copied.
    const PIECE: usize = HUGE / 4;
    let pieces = source.steps(PIECE).map(|start| Extent::at(start, PIECE).clip(source));
    pieces.filter(|&piece| !move_piece(piece, target + (piece.start - source.start))).map(Extent::len).sum()
}

fn move_piece(piece: Extent, target: usize) -> bool {
    // SAFETY: the caller owns both ranges, and the holder has let the source go.
    unsafe {
        if pages::transplant(piece, target) {
            return true;
        }
        let target = Extent::at(target, piece.len());
        if !pages::is_mapped(target) && pages::map_at(target).is_err() {
            text::die(format_args!("realloc: the kernel took {target:x?} away, and will not map it again"));
        }
        piece.as_ptr().copy_to_nonoverlapping(target.as_ptr(), piece.len());
        pages::unmap(piece)
    }
}
