//! Judges a gateway cluster by its latest calls.

const WINDOW: u32 = u16::BITS;
/// So that one slow call after a quiet spell condemns nothing.
const MIN_ERRORS: u32 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorRatio {
    /// A bit for each call, set if it failed.
    errors: u16,
    calls: u32,
}

impl ErrorRatio {
    /// Returns whether more than half of the latest calls have now failed, and if so starts over.
    pub fn record(&mut self, has_failed: bool) -> bool {
        self.errors = self.errors << 1 | u16::from(has_failed);
        self.calls = WINDOW.min(self.calls + 1);
        let errors = self.errors.count_ones();
        let is_bad = errors >= MIN_ERRORS && 2 * errors > self.calls;
        if is_bad {
            *self = Self::default();
        }
        is_bad
    }
}

#[cfg(test)]
mod tests {
    #[cfg(target_arch = "wasm32")]
    use wasm_bindgen_test::wasm_bindgen_test as test;

    use super::*;

    fn first_verdict(outcomes: impl IntoIterator<Item = bool>) -> Option<usize> {
        let mut ratio = ErrorRatio::default();
        outcomes.into_iter().position(|has_failed| ratio.record(has_failed))
    }

    #[test]
    fn a_long_good_record_does_not_excuse_an_outage() {
        assert_eq!(first_verdict([true; 9]), Some(4));
        assert_eq!(first_verdict((0..2000).map(|call| call >= 1000)), Some(1008));
    }

    #[test]
    fn one_failing_shard_in_three_is_not_an_outage() {
        assert_eq!(first_verdict((0..1000).map(|call| call % 3 == 0)), None);
    }
}
