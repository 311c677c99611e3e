//! A queue in which callers take turns, so that one with a thousand runs does not hold up one with a single run.

use std::collections::{HashMap, VecDeque};

pub struct Turns<T> {
    order: VecDeque<String>,
    /// None of these is empty.
    queues: HashMap<String, VecDeque<T>>,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), queues: HashMap::new() }
    }
}

impl<T> Turns<T> {
    pub fn push(&mut self, caller: String, item: T) {
        let queue = self.queues.entry(caller.clone()).or_default();
        if queue.is_empty() {
            self.order.push_back(caller);
        }
        queue.push_back(item);
    }

    pub fn pop(&mut self) -> Option<T> {
        let caller = self.order.pop_front()?;
        let queue = self.queues.get_mut(&caller)?;
        let item = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&caller);
        } else {
            self.order.push_back(caller);
        }
        item
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.queues.retain(|_, queue| {
            queue.retain(&keep);
            !queue.is_empty()
        });
        self.order.retain(|caller| self.queues.contains_key(caller));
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
}
