//! A thread that answers queries.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::message::Message;
use crate::progress::Progress;

/// A thread that answers only the newest of the queries that are waiting.
pub struct Worker<Query, Input> {
    queue: Sender<(Query, Input)>,
    pub asked: Option<Query>,
}

impl<Query: Clone + PartialEq + Send + 'static, Input: Send + 'static> Worker<Query, Input> {
    pub fn start(
        replies: &Sender<Message>,
        mut answer: impl FnMut(Query, Input, &dyn Fn(Message)) + Send + 'static,
    ) -> Self {
        let ((queue, waiting), replies) = (mpsc::channel(), replies.clone());
        std::thread::spawn(move || {
            while let Ok(next) = waiting.recv() {
                let (query, input) = waiting.try_iter().last().unwrap_or(next);
                answer(query, input, &|reply| drop(replies.send(reply)));
            }
        });
        Self { queue, asked: None }
    }

    pub fn ask(&mut self, query: Option<Query>, input: impl FnOnce() -> Input) {
        if query != self.asked {
            self.asked.clone_from(&query);
            query.map(|query| self.queue.send((query, input())));
        }
    }
}

/// Cancels its work when it is dropped.
#[derive(Default)]
pub struct Running(pub Arc<Progress>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
