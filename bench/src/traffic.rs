//! Which keys get asked for: seeded distributions and recorded traces.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::fs::File;
use std::io::read_to_string;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use flate2::read::MultiGzDecoder;

/// Ranks from 0, where rank `r` is drawn in proportion to `1 / (r + 1)^exponent`.
pub struct Zipf {
    cumulative: Vec<f64>,
    total: f64,
}

impl Zipf {
    pub fn new(ranks: usize, exponent: f64) -> Self {
        let mut total = 0.0;
        let add = |rank: usize| {
            total += (rank as f64).powf(-exponent);
            total
        };
        Self { cumulative: (1..=ranks).map(add).collect(), total }
    }

    pub fn sample(&self, rng: &mut Rng) -> usize {
        let point = rng.f64() * self.total;
        self.cumulative.partition_point(|&sum| sum < point)
    }
}

/// A factor with a median of 1 and a long tail, as sizes and latencies have.
pub fn log_normal(rng: &mut Rng, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    (sigma * normal).exp()
}

/// Every key below `keys` once, in a new order for each pass, without end.
pub fn shuffled_passes(keys: usize) -> impl Iterator<Item = usize> {
    (0..).flat_map(move |pass| {
        let mut order: Vec<_> = (0..keys).collect();
        Rng::with_seed(pass).shuffle(&mut order);
        order
    })
}

pub struct Trace {
    pub name: String,
    /// Keys in request order, numbered from 0 as they first appear.
    pub requests: Vec<usize>,
    pub keys: usize,
}

impl Trace {
    /// Reads one key a line, through gzip if the name ends in `.gz`.
    pub fn read(path: &Path) -> Result<Self> {
        let read = |file| match path.extension() {
            Some(extension) if extension == "gz" => read_to_string(MultiGzDecoder::new(file)),
            _ => read_to_string(file),
        };
        let text = File::open(path)
            .and_then(read)
            .with_context(|| format!("cannot read the trace {}", path.display()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let trace = Self::number(name, text.lines().filter(|line| !line.is_empty()));
        ensure!(trace.requests.len() > trace.keys, "no key repeats in {}", path.display());
        Ok(trace)
    }

    /// Zipf popularity, with a third of the requests returning to something seen lately.
    pub fn synthetic() -> Self {
        let (popularity, mut rng) = (Zipf::new(16_000, 0.9), Rng::with_seed(2));
        let mut requests = vec![0];
        for seen in 1..100_000_usize {
            requests.push(match rng.u8(..3) {
                0 => {
                    requests[seen.saturating_sub(1 + (200.0 * log_normal(&mut rng, 2.0)) as usize)]
                }
                _ => popularity.sample(&mut rng),
            });
        }
        Self::number("a seeded synthetic trace".into(), requests.into_iter())
    }

    fn number<K: Eq + std::hash::Hash>(name: String, keys: impl Iterator<Item = K>) -> Self {
        let mut numbers = HashMap::new();
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let requests = keys.map(number).collect();
        Self { name, requests, keys: numbers.len() }
    }
}
