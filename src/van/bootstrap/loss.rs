//! The words for the end of a control connection.

use std::io::{self, ErrorKind};

use crate::transport::CLOSED_WITHOUT_GOODBYE;

/// Why a control connection ended, with its other end as "it".
pub(super) fn loss_of(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::UnexpectedEof => CLOSED_WITHOUT_GOODBYE.into(),
        ErrorKind::ConnectionReset => "its connection was reset without a goodbye".into(),
        ErrorKind::InvalidData => cause.to_string(),
        _ => format!("its connection failed ({cause})"),
    }
}
