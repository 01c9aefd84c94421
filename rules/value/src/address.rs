//! IP addresses and their ranges. IPv4 is the part of IPv6 that it is mapped to.

use std::net::IpAddr;

use crate::functions::{Outcome, expected};
use crate::value::Value;

/// The addresses that begin with some bits. A single address has all 128.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// Zero after the first `len`.
    pub first: u128,
    pub len: u8,
}

/// The bits of an address, and how many of them it is written with.
fn read(text: &str) -> Option<(u128, u8)> {
    Some(match text.parse().ok()? {
        IpAddr::V4(address) => (address.to_ipv6_mapped().to_bits(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    })
}

impl Prefix {
    /// Reads an address such as `10.1.2.3` or `2001:db8::1`.
    pub fn of_address(value: &Value) -> Outcome<Self> {
        let bits = value.as_text().and_then(|text| read(text.trim()));
        let (first, _) =
            bits.ok_or_else(|| expected("an IP address such as \"10.1.2.3\"", value))?;
        Ok(Self { first, len: 128 })
    }

    /// Reads a range such as `10.0.0.0/8`, or one address.
    pub fn of_range(value: &Value) -> Outcome<Self> {
        let range = |text: &str| {
            let (address, len) = text.split_once('/').map_or((text, None), |it| (it.0, Some(it.1)));
            let (first, width) = read(address)?;
            let len =
                len.map_or(Some(width), |len| len.parse().ok().filter(|&len| len <= width))?;
            Some(Self { first, len: 128 }.shortened(128 - width + len))
        };
        let found = value.as_text().and_then(|text| range(text.trim()));
        found.ok_or_else(|| expected("a range such as \"10.0.0.0/8\"", value))
    }

    /// The range of this length that it lies in.
    #[inline]
    pub fn shortened(self, len: u8) -> Self {
        Self { first: self.first & !u128::MAX.unbounded_shr(len.into()), len }
    }

    #[inline]
    pub fn last(self) -> u128 {
        self.first | u128::MAX.unbounded_shr(self.len.into())
    }

    /// No IPv6 range outside the mapped part has an IPv4 address, not even `::/0`.
    pub fn contains(self, address: Self) -> bool {
        address.shortened(self.len) == self && (self.len >= 96 || address.first >> 32 != 0xffff)
    }
}
