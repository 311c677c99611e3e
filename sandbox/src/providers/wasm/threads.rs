//! A thread for each guest. One that has just finished takes the next, since making a thread is much of the cost of a short run.

use std::{collections::VecDeque, io, thread, time::Duration};

use parking_lot::{Condvar, Mutex};

use super::instance::THREAD_STACK;

/// An idle thread soon ends, which frees whatever stack its guests have touched.
const IDLE_LIFE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

struct Idle {
    count: usize,
    /// Never more than there are idle threads.
    jobs: VecDeque<Job>,
}

static IDLE: Mutex<Idle> = Mutex::new(Idle { count: 0, jobs: VecDeque::new() });
static BELL: Condvar = Condvar::new();

pub fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut idle = IDLE.lock();
    if idle.jobs.len() < idle.count {
        idle.jobs.push_back(Box::new(job));
        BELL.notify_one();
        return Ok(());
    }
    drop(idle);
    let work = || {
        job();
        std::iter::from_fn(next_job).for_each(|job| job());
    };
    thread::Builder::new().name("guest".into()).stack_size(THREAD_STACK).spawn(work).map(drop)
}

fn next_job() -> Option<Job> {
    let mut idle = IDLE.lock();
    idle.count += 1;
    BELL.wait_while_for(&mut idle, |idle| idle.jobs.is_empty(), IDLE_LIFE);
    idle.count -= 1;
    idle.jobs.pop_front()
}
