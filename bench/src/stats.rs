//! Order statistics.

/// The smallest value that at least `share` of the values do not exceed; NaN if there are none.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub fn p99(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.99)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_go_by_nearest_rank() {
        assert_eq!(median([9.0, 1.0, 5.0]), 5.0);
        assert_eq!(p99((1..=200).map(f64::from)), 198.0);
        assert!(median([]).is_nan());
    }
}
