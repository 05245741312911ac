//! The program's code for the messages of one kind.

use std::sync::Arc;

use crate::message::{Message, SmallMessage};

pub(crate) type Handler = Arc<dyn Handle>;

pub(crate) trait Handle: Send + Sync {
    fn handle(&self, message: Message);

    fn handle_small(&self, message: SmallMessage) {
        self.handle(message.into());
    }
}

impl<F: Fn(Message) + Send + Sync> Handle for F {
    #[inline(always)]
    fn handle(&self, message: Message) {
        self(message);
    }
}
