//! Keeping a decoder's panic to the one photo that caused it.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::{Error, Result};

thread_local! {
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a decoder on this thread. If it panics, the result is an error, and nothing is printed.
/// Panics anywhere else still reach the program's own panic hook.
pub fn as_errors<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static WRAP_HOOK: Once = Once::new();
    WRAP_HOOK.call_once(|| {
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                hook(panic);
            }
        }));
    });
    IS_DECODING.set(true);
    // A decoder only reads the file's bytes, so a panic leaves nothing half changed.
    let result = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(false);
    result.unwrap_or_else(|_| Err(Error::damaged_image("the decoder failed on it")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Fault;

    #[test]
    fn a_panic_becomes_an_error_of_the_photo() {
        let error = as_errors::<()>(|| panic!("index out of bounds")).unwrap_err();
        assert_eq!(error.fault(), Some(Fault::DamagedImage));
        assert!(!IS_DECODING.get());
    }
}
