//! A set of gRPC codes that a `const fn` can build.

use std::fmt;

use tonic::Code;

use super::InvalidSetting;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CodeSet(u32);

impl CodeSet {
    pub const fn of(mut codes: &[Code]) -> Self {
        let mut bits = 0;
        while let [code, rest @ ..] = codes {
            bits |= 1 << *code as u32;
            codes = rest;
        }
        Self(bits)
    }

    pub const fn contains(self, code: Code) -> bool {
        self.0 & (1 << code as u32) != 0
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn check(self, option: &str) -> Result<(), InvalidSetting> {
        InvalidSetting::unless(!self.contains(Code::Ok), option, "not list OK")
    }
}

impl fmt::Debug for CodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = (0..=Code::Unauthenticated as i32).map(Code::from_i32);
        f.debug_set().entries(all.filter(|code| self.contains(*code))).finish()
    }
}
