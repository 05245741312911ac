//! Apps that go on serving after the program has dropped them.

use std::sync::Arc;

use crate::base::sync::Mutex;
use crate::customer::Customer;
use crate::wire::frame::Stream;

/// A node's apps that have been dropped while they served. They are closed when it is dropped.
///
/// Without this, `Server::new(..)?.set_handler(..)` would close the server at the end of that statement, and its
/// workers would wait for ever.
#[derive(Default)]
pub(super) struct DetachedApps(Mutex<Vec<Arc<Customer>>>);

impl DetachedApps {
    pub fn add(&self, app: Arc<Customer>) {
        self.0.lock().push(app);
    }

    /// Closes the app with these ids, if it is here, so that a new one can take its place.
    pub fn close(&self, stream: Stream) {
        let found = self.0.lock().extract_if(.., |app| app.stream() == stream).next();
        // Closing waits for the handler, so the list is unlocked by now.
        if let Some(app) = found {
            app.close();
        }
    }
}
