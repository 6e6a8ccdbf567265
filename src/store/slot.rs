//! Where entries' bytes are. A slot belongs to whoever filled it until a bucket lists it, and to
//! whoever unlists it from then on, so only claiming one needs compare-and-set.

use bytes::Bytes;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::bucket::Record;
use super::packing::Packing;
use super::shared::signed;
use super::{Cas, Entry, SharedMemory, Store, StoreError, Table};

const FORMAT: u16 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    format: u16,
    packing: u16,
    stamp: u32,
    unpacked_len: u32,
}

/// An entry as a slot holds it.
pub(super) struct Image(Vec<u8>);

impl Image {
    /// What the budget is charged for it, with its record and that record's padding.
    pub fn size(&self) -> u32 {
        u32::try_from(self.0.len() + size_of::<Record>() * 3 / 2).unwrap_or(u32::MAX)
    }
}

fn slot_index(bucket: u32, slot: u8) -> u32 {
    bucket << 8 | u32::from(slot)
}

impl<M: SharedMemory> Store<M> {
    pub(super) fn image(
        &mut self,
        entry: &Entry,
        stamp: u32,
        should_pack: bool,
    ) -> Result<Image, StoreError> {
        const HEADER_LEN: usize = size_of::<Header>();
        let mut bytes = entry.encode(vec![0; HEADER_LEN])?;
        let payload = bytes.get(HEADER_LEN..).unwrap_or_default();
        let unpacked_len = u32::try_from(payload.len()).map_err(|_| StoreError::Corrupt)?;
        let mut packing = Packing::None;
        if should_pack && let Some(packed) = self.pack(entry, payload, vec![0; HEADER_LEN]) {
            (packing, bytes) = packed;
        }
        let header = Header { format: FORMAT, packing: packing.into(), stamp, unpacked_len };
        header.write_to_prefix(&mut bytes).map_err(|_| StoreError::Corrupt)?;
        Ok(Image(bytes))
    }

    /// `None` if the entry has gone since its record was read.
    pub(super) fn read_slot(&mut self, record: &Record) -> Result<Option<Entry>, StoreError> {
        let index = slot_index(self.layout.index(record.family), record.slot);
        let bytes = Bytes::from(self.shared.get(Table::Slot, index).0);
        let Ok((header, payload)) = Header::read_from_prefix(&bytes) else { return Ok(None) };
        if header.stamp != record.stamp || header.format != FORMAT {
            return Ok(None);
        }
        let payload = match Packing::from(header.packing) {
            Packing::None => bytes.slice_ref(payload),
            packing => self.unpack(packing, payload, header.unpacked_len as usize)?.into(),
        };
        Entry::decode(&payload).map(Some)
    }

    /// Writes `image` to a free slot of `bucket`, and returns which.
    pub(super) fn fill_slot(&self, bucket: u32, image: &Image) -> Result<u8, StoreError> {
        let mut is_listed = [false; 256];
        for record in self.read_bucket(bucket)?.records {
            is_listed.get_mut(usize::from(record.slot)).into_iter().for_each(|flag| *flag = true);
        }
        // Lowest first, since each slot ever used costs a key for good.
        let unlisted = (0..=u8::MAX).zip(is_listed).filter(|(_, is_listed)| !is_listed);
        unlisted
            .map(|(slot, _)| slot)
            .find(|&slot| {
                let (held, cas) = self.shared.get(Table::Slot, slot_index(bucket, slot));
                held.is_empty()
                    && self.shared.set(Table::Slot, slot_index(bucket, slot), &image.0, cas)
            })
            .ok_or(StoreError::Contended)
    }

    pub(super) fn empty_slot(&self, record: &Record) {
        let index = slot_index(self.layout.index(record.family), record.slot);
        self.shared.set(Table::Slot, index, &[], Cas::ANY);
    }

    /// Accounts for a record that this worker has just listed.
    pub(super) fn charge(&mut self, record: &Record) {
        self.ledger.unreported.add(record.partition(), 1, signed(record.size));
    }

    /// Frees a record that this worker has just unlisted.
    pub(super) fn discard(&mut self, record: &Record) {
        self.empty_slot(record);
        self.ledger.unreported.add(record.partition(), -1, -signed(record.size));
    }
}
