//! Seeded JSON that looks like a shop's product API: prose, ids, hashes, numbers and nested lists.

use std::sync::LazyLock;

use bytes::Bytes;
use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::traffic::{Zipf, log_normal};

/// Paths that every product has, for projections to choose from.
const FIELDS: [&str; 14] = [
    "id",
    "sku",
    "title",
    "updated_at",
    "price",
    "price.amount",
    "brand.name",
    "categories",
    "images.url",
    "variants.sku",
    "variants.stock",
    "reviews.rating",
    "reviews.author.name",
    "specifications.name",
];

/// Made-up words whose frequencies fall off as a language's do.
static LANGUAGE: LazyLock<(Vec<String>, Zipf)> = LazyLock::new(|| {
    const WORDS: usize = 5_000;
    let onsets: Vec<_> = "b c d f g h l m n p r s t v w st tr ch sh th pr".split(' ').collect();
    let rimes: Vec<_> = "a e i o u an en in on er or ar al es it ing ed ou".split(' ').collect();
    let mut rng = Rng::with_seed(0);
    let word = |rank: usize| -> String {
        let syllables = 1 + usize::from(rank > 40) + usize::from(rank > 600);
        (0..syllables)
            .flat_map(|_| [onsets[rng.usize(..onsets.len())], rimes[rng.usize(..rimes.len())]])
            .collect()
    };
    ((0..WORDS).map(word).collect(), Zipf::new(WORDS, 1.25))
});

/// A product of exactly `size` bytes, or of the least size that one can have (about 600).
pub fn product(id: usize, size: usize) -> Bytes {
    let mut fake = Fake(Rng::with_seed(id as u64));
    let mut product = fake.outline(id);
    let mut length = product.to_string().len();
    loop {
        let (list, element) = match fake.0.u8(..10) {
            0 => ("images", fake.image()),
            1..=3 => ("variants", fake.variant()),
            4..=6 => ("specifications", fake.specification()),
            _ => ("reviews", fake.review()),
        };
        length += element.to_string().len() + 1;
        match product[list].as_array_mut() {
            Some(list) if length <= size => list.push(element),
            _ => break,
        }
    }
    let room = size.saturating_sub(product.to_string().len());
    product["description"] = fake.words(room)[..room].into();
    product.to_string().into()
}

/// Products whose sizes are log-normal around a mean of 8 KB; nine in ten have 3 to 16 KB.
pub fn varied_products(count: usize) -> Vec<Bytes> {
    let mut rng = Rng::with_seed(1);
    (0..count).map(|id| product(id, (7_060.0 * log_normal(&mut rng, 0.5)) as usize)).collect()
}

/// A `fields` parameter of three to six paths.
pub fn random_fields(rng: &mut Rng) -> String {
    let mut fields = FIELDS;
    rng.shuffle(&mut fields);
    fields[..rng.usize(3..=6)].join(",")
}

/// What `?fields=` should select from `document`.
pub fn project(document: &Value, fields: &str) -> Value {
    select(document, &fields.split(',').collect::<Vec<_>>())
}

fn select(value: &Value, paths: &[&str]) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(|element| select(element, paths)).collect(),
        Value::Object(members) => {
            let mut selected = Map::new();
            for (name, member) in members {
                let deeper: Vec<_> = paths
                    .iter()
                    .filter_map(|path| path.strip_prefix(name)?.strip_prefix('.'))
                    .collect();
                if paths.contains(&name.as_str()) {
                    selected.insert(name.clone(), member.clone());
                } else if !deeper.is_empty() {
                    selected.insert(name.clone(), select(member, &deeper));
                }
            }
            selected.into()
        }
        scalar => scalar.clone(),
    }
}

struct Fake(Rng);

impl Fake {
    fn outline(&mut self, id: usize) -> Value {
        json!({
            "id": id,
            "sku": self.hex(10),
            "title": self.phrase(3, 8),
            "description": "",
            "updated_at": self.timestamp(),
            "price": self.price(),
            "brand": {"id": self.0.u16(..900), "name": self.phrase(1, 2)},
            "categories": [self.phrase(1, 2), self.phrase(1, 3)],
            "images": [self.image()],
            "variants": [],
            "specifications": [],
            "reviews": [],
        })
    }

    fn image(&mut self) -> Value {
        json!({
            "url": format!("https://images.example.com/products/{}.jpg", self.hex(24)),
            "alt": self.phrase(2, 6),
            "width": self.pick(&[640, 1024, 1600]),
            "height": self.pick(&[480, 768, 1200]),
        })
    }

    fn variant(&mut self) -> Value {
        json!({
            "sku": self.hex(10),
            "colour": self.pick(&["black", "white", "navy", "olive", "red", "sand"]),
            "size": self.pick(&["XS", "S", "M", "L", "XL"]),
            "price": self.price(),
            "stock": self.0.u16(..400),
            "barcode": self.0.u64(4_000_000_000_000..5_000_000_000_000).to_string(),
            "ships_in_days": self.0.u8(1..8),
        })
    }

    fn specification(&mut self) -> Value {
        json!({"name": self.phrase(1, 2), "value": self.phrase(1, 4), "filterable": self.0.bool()})
    }

    fn review(&mut self) -> Value {
        json!({
            "id": self.hex(16),
            "author": {"id": self.0.u32(..9_000_000), "name": self.phrase(2, 2)},
            "rating": self.0.u8(1..=5),
            "title": self.phrase(2, 6),
            "text": self.phrase(8, 70),
            "created_at": self.timestamp(),
            "verified_purchase": self.0.bool(),
            "helpful_votes": self.0.u8(..40),
        })
    }

    fn price(&mut self) -> Value {
        json!({"amount": self.0.u32(5..300) * 100 - 1, "currency": "EUR"})
    }

    fn timestamp(&mut self) -> String {
        let [year, month, day, hour, minute, second] =
            [20..27, 1..13, 1..29, 0..24, 0..60, 0..60].map(|range| self.0.u8(range));
        format!("20{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
    }

    fn phrase(&mut self, fewest: usize, most: usize) -> String {
        let count = self.0.usize(fewest..=most);
        self.words(count)
    }

    fn words(&mut self, count: usize) -> String {
        let (words, ranks) = &*LANGUAGE;
        (0..count).map(|_| words[ranks.sample(&mut self.0)].as_str()).collect::<Vec<_>>().join(" ")
    }

    fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.0.digit(16)).collect()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_has_the_size_asked_for() {
        for size in [1024, 2048, 24 * 1024] {
            assert_eq!(product(7, size).len(), size);
        }
    }

    #[test]
    fn a_path_through_an_array_selects_from_each_element() {
        let document = json!({"id": 1, "idle": 2, "jobs": [{"title": "a", "pay": 3}]});
        let expected = json!({"id": 1, "jobs": [{"title": "a"}]});
        assert_eq!(project(&document, "id,jobs.title,absent"), expected);
    }
}
