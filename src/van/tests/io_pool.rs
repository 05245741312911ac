//! An I/O thread pool without its first thread, so that nobody else does its work.

use std::thread;
use std::time::Duration;

use super::*;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(50));

struct Dismissal<'a>(&'a ProgressEngine);

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Runs `test` once so many threads sleep.
fn with_pool(side: &Side, size: usize, test: impl FnOnce()) {
    thread::scope(|scope| {
        let _dismissal = Dismissal(&side.engine);
        (0..size).for_each(|_| drop(scope.spawn(|| side.engine.assist(side))));
        assert!(wait_until(PATIENCE, || side.engine.io_pool.idle() == size));
        test();
    });
}

#[test]
fn the_pool_finishes_a_long_fetch_and_sleeps_again() {
    let (sender, receiver) = direct_pair();
    with_pool(&receiver, 3, || {
        sender.send(request(0, 0), 20 << 20);
        receiver.poll();
        assert!(wait_until(PATIENCE, || receiver.timestamps() == [0] && receiver.engine.io_pool.idle() == 3));
        assert!(receiver.received.lock()[0].section(VALS) == content(0, 20 << 20));
    });
}

#[test]
fn bulk_in_both_directions_calls_the_pool() {
    let (one, other, _) = narrow_pair(4 << 20);
    with_pool(&other, 1, || {
        one.send(request(0, 0), 2 << 20);
        (0..9).for_each(|_| one.poll());
        other.send(request(0, 0), 2 << 20);
        other.poll();
        assert!(wait_until(PATIENCE, || other.timestamps() == [0] && !other.status().has_backlog));
    });
}

#[test]
fn small_messages_leave_the_pool_asleep() {
    let (one, other, _) = narrow_pair(4 << 20);
    with_pool(&other, 1, || {
        for timestamp in 0..200 {
            [&one, &other].into_iter().for_each(|side| side.send(request(timestamp, 0), 5000));
            other.poll();
            assert_eq!(other.engine.io_pool.idle(), 1);
        }
    });
}
