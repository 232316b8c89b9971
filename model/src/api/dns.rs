//! Zones and steering, as the API has them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Receipt;
use crate::dns::{TransferKey, ZoneSettings};
use crate::names::{Host, Name};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ZoneStatus {
    pub name: Host,
    /// Absent for a secondary that has had no transfer.
    pub serial: Option<u32>,
    pub records: usize,
    pub settings: ZoneSettings,
    pub steered: BTreeSet<Host>,
    /// The name of its key for transfers.
    pub transfer_key: Option<Host>,
    pub keys: Vec<KeyStatus>,
    /// When a secondary stops being served, in seconds since 1970.
    pub expires: Option<i64>,
    /// Why a secondary's last refresh has failed.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyStatus {
    pub tag: u16,
    /// Seconds since 1970.
    pub made: i64,
    /// From then on no resolver has anything that it has not signed, so its DS record may go to the parent.
    pub ready: i64,
    /// Both as lines of a zone file.
    pub ds: String,
    pub dnskey: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ZoneChanged {
    pub zone: ZoneStatus,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ZoneRequest {
    pub settings: ZoneSettings,
    pub transfer_key: Option<TransferKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DnsRecord {
    /// As in a zone file: `@`, a name within the zone, or a whole name.
    pub name: String,
    pub r#type: String,
    /// The default is that of the name's other records of the type, or else 300. It applies to all of those.
    pub ttl: Option<u32>,
    /// As in a zone file.
    pub data: String,
}

/// Without `type` or `data`, any.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordPattern {
    pub name: String,
    pub r#type: Option<String>,
    pub data: Option<String>,
}

/// It is made whole or not at all, and raises the serial.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RecordChange {
    /// Each must match some record.
    pub remove: Vec<RecordPattern>,
    /// These take the place of all records with their names and types.
    pub set: Vec<DnsRecord>,
    pub add: Vec<DnsRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DnsQuestion {
    pub host: Host,
    /// The client's address.
    #[schema(value_type = String)]
    pub from: IpAddr,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct DnsExplanation {
    pub reasons: Vec<String>,
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<IpAddr>,
}

/// One thing that was looked at from one PoP.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub pop: Name,
    pub subject: String,
    pub verdict: Readiness,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Readiness {
    Good,
    /// DNS still leads somewhere else, as it does before a move.
    Elsewhere,
    Bad,
}
