//! A queue in which callers take turns, so that one with a thousand runs does not hold up one with a single run.

use std::collections::{HashMap, VecDeque};

pub struct Turns<T> {
    /// None of these is empty.
    queues: HashMap<String, VecDeque<T>>,
    /// The turn that each caller last had. The one who has gone longest without goes next.
    last_turns: HashMap<String, u64>,
    turn: u64,
}

/// Callers that have not had a turn for this long are forgotten, which puts them first just the same.
const MEMORY: u64 = 1024;

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { queues: HashMap::new(), last_turns: HashMap::new(), turn: 0 }
    }
}

impl<T> Turns<T> {
    pub fn push(&mut self, caller: String, item: T) {
        self.queues.entry(caller).or_default().push_back(item);
    }

    pub fn pop(&mut self) -> Option<T> {
        let caller = self.queues.keys().min_by_key(|&caller| (self.last_turns.get(caller), caller))?.clone();
        let item = self.queues.get_mut(&caller)?.pop_front();
        self.queues.retain(|_, queue| !queue.is_empty());
        self.turn += 1;
        self.last_turns.insert(caller, self.turn);
        self.last_turns.retain(|_, turn| *turn + MEMORY > self.turn);
        item
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.queues.retain(|_, queue| {
            queue.retain(&keep);
            !queue.is_empty()
        });
    }

    pub fn len(&self) -> usize {
        self.queues.values().map(VecDeque::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_alternate_and_each_keeps_its_order() {
        let mut turns = Turns::default();
        for item in ["a1", "a2", "a3", "b1", "c1", "b2"] {
            turns.push(item[..1].to_owned(), item);
        }
        turns.retain(|&item| item != "c1");
        assert_eq!(std::iter::from_fn(|| turns.pop()).collect::<Vec<_>>(), ["a1", "b1", "a2", "b2", "a3"]);
    }

    #[test]
    fn a_newcomer_goes_before_a_caller_that_has_been_served() {
        let mut turns = Turns::default();
        (0..9).for_each(|_| turns.push("flood".into(), "flood"));
        turns.pop();
        turns.push("single".into(), "single");
        assert_eq!(turns.pop(), Some("single"));
    }
}
