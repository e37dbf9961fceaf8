//! What the proto says about a service's rpcs, as `onceward-build` writes it down.

use proc_macro2::Ident;
use syn::parse::{Parse, ParseStream};
use syn::{LitBool, LitStr, Token};

pub(crate) struct Table {
    /// `package.Service`.
    pub service: String,
    /// Handlers may be left out.
    pub default_stubs: bool,
    pub rpcs: Vec<Rpc>,
}

pub(crate) struct Rpc {
    pub function: Ident,
    pub kind: Kind,
    pub name: String,
    /// `file.proto:line`.
    pub written_at: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Unary,
    Stream,
    Transactional,
    Reserve,
    BestEffort,
}

impl Parse for Table {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        Ok(Self {
            service: input.parse::<LitStr>()?.value(),
            default_stubs: input.parse::<LitBool>()?.value,
            rpcs: input.parse_terminated(Rpc::parse, Token![;])?.into_iter().collect(),
        })
    }
}

impl Parse for Rpc {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        Ok(Self {
            function: input.parse()?,
            kind: match &*input.parse::<Ident>()?.to_string() {
                "unary" => Kind::Unary,
                "stream" => Kind::Stream,
                "transactional" => Kind::Transactional,
                "reserve" => Kind::Reserve,
                "best_effort" => Kind::BestEffort,
                _ => return Err(input.error("onceward and onceward-build must be the same release")),
            },
            name: input.parse::<LitStr>()?.value(),
            written_at: input.parse::<LitStr>()?.value(),
        })
    }
}

impl std::fmt::Display for Rpc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rpc `{}` ({})", self.name, self.written_at)
    }
}

impl Rpc {
    /// The trait's associated type for the connection that this rpc's handler takes.
    pub fn connection(&self) -> Ident {
        match self.kind {
            Kind::Reserve => quote::format_ident!("__{}Connection", self.name),
            _ => quote::format_ident!("__Connection"),
        }
    }
}
