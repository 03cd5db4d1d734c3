//! Runs each step on its thread.

use super::{audit, perform};
use crate::script::{Operation, Step, THREADS};
use std::sync::mpsc;
use std::thread::{self, Scope, ScopedJoinHandle};

fn ends_thread(step: &Step) -> bool {
    matches!(step.operation, Operation::ExitThread)
}

pub fn at_once(steps: &[Step]) {
    let run_own = |thread| {
        let own: Vec<_> = steps.iter().filter(|step| step.thread == thread).collect();
        for life in own.split(|step| ends_thread(step)).filter(|life| !life.is_empty()) {
            // Unlike the end of a scope, a join waits for the thread's exit handlers.
            thread::scope(|scope| scope.spawn(|| life.iter().for_each(|step| perform(step.operation))).join().unwrap());
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|thread| _ = scope.spawn(move || run_own(thread))));
}

struct Worker<'scope, 'steps> {
    work: mpsc::Sender<&'steps [Step]>,
    done: mpsc::Receiver<()>,
    thread: ScopedJoinHandle<'scope, ()>,
}

impl<'scope, 'steps> Worker<'scope, 'steps> {
    fn start(scope: &'scope Scope<'scope, 'steps>) -> Self {
        let ((work, bursts), (finished, done)) = (mpsc::channel::<&[Step]>(), mpsc::channel());
        let thread = scope.spawn(move || {
            for burst in bursts {
                for step in burst {
                    perform(step.operation);
                    audit::counters_agree();
                }
                finished.send(()).unwrap();
            }
        });
        Self { work, done, thread }
    }

    fn exit(self) {
        drop(self.work);
        self.thread.join().unwrap();
    }
}

pub fn in_turns(steps: &[Step]) {
    thread::scope(|scope| {
        let mut workers = [const { None }; THREADS];
        for burst in steps.chunk_by(|step, next| step.thread == next.thread && !ends_thread(step)) {
            let place = &mut workers[burst[0].thread];
            let worker = place.get_or_insert_with(|| Worker::start(scope));
            worker.work.send(burst).unwrap();
            worker.done.recv().unwrap();
            place.take_if(|_| burst.last().is_some_and(ends_thread)).into_iter().for_each(Worker::exit);
        }
        workers.into_iter().flatten().for_each(Worker::exit);
    });
}
