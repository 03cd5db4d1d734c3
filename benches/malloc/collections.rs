//! The Rust workload: a small search index, made of the standard collections.
//!
//! `collections [SCALE]` prints a checksum, and `collections --allocator` what serves its memory.

use std::alloc::GlobalAlloc;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::process::exit;
use std::rc::Rc;

const RECENT_DOCUMENTS: usize = 2000;

pub fn main<A: GlobalAlloc>(_heap: &A) {
    let argument = std::env::args().nth(1).unwrap_or_else(|| "1".into());
    match argument.parse::<f64>() {
        Ok(scale) if scale > 0.0 => {
            println!("{}", (0..4).map(|shard| index(shard, (6000.0 * scale) as u32)).sum::<usize>())
        }
        _ if argument == "--allocator" && vectors_come_from_glibc() => println!("glibc"),
        _ if argument == "--allocator" => println!("{}", std::any::type_name::<A>()),
        _ => {
            eprintln!("usage: collections [SCALE | --allocator], with a positive scale");
            exit(2);
        }
    }
}

/// Whether glibc's own count of bytes in use grows with a vector.
fn vectors_come_from_glibc() -> bool {
    // SAFETY: `struct mallinfo2` is ten `size_t`, and the call has no precondition.
    unsafe extern "C" {
        safe fn mallinfo2() -> Mallinfo2;
    }
    #[repr(C)]
    struct Mallinfo2([usize; 10]);
    const UORDBLKS: usize = 7;

    let before = mallinfo2().0[UORDBLKS];
    let vector = black_box(vec![1u8; 50_000]);
    mallinfo2().0[UORDBLKS] >= before + vector.len()
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        ((self.0 >> 32) * bound) >> 32
    }

    /// Short words are common and long ones rare.
    fn word(&mut self) -> String {
        const SYLLABLES: [&str; 8] = ["re", "mote", "di", "rect", "me", "mory", "ac", "cess"];
        (0..=self.below(7)).map(|_| SYLLABLES[self.below(8) as usize]).collect()
    }
}

struct Document {
    words: Vec<String>,
    fields: BTreeMap<String, Box<[u8]>>,
}

impl Document {
    fn new(random: &mut Random) -> Self {
        let mut text = String::new();
        for _ in 0..4 + random.below(48) {
            text += &random.word();
            text.push(' ');
        }
        let words: Vec<String> = text.split_whitespace().map(str::to_uppercase).collect();
        let fields = words.iter().step_by(6).map(|word| (word.clone(), vec![0; random.below(200) as usize].into()));
        Self { fields: fields.collect(), words }
    }
}

/// Indexes a stream of documents, keeps the recent ones, and answers a query after each.
fn index(shard: u64, documents: u32) -> usize {
    let mut random = Random(0x9e37_79b9_7f4a_7c15 + shard);
    // Fixed keys, so that every run frees in the same order.
    let mut postings = HashMap::<String, Vec<u32>, BuildHasherDefault<DefaultHasher>>::default();
    let mut recent = VecDeque::new();
    let mut sum = 0;
    for id in 0..documents {
        let document = Rc::new(Document::new(&mut random));
        for word in &document.words {
            postings.entry(word.clone()).or_default().push(id);
        }
        recent.push_front(document);
        recent.truncate(RECENT_DOCUMENTS);

        let found = Rc::clone(&recent[random.below(recent.len() as u64) as usize]);
        let reply = black_box((found.words.clone(), found.fields.clone()));
        sum += reply.0.join(" ").len() + reply.1.len();
    }
    sum + postings.len()
}
