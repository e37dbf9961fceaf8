//! Learns how the user's tonic builder is set up from what it generates for a one-method service,
//! since it has no getters.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proc_macro2::TokenStream;
use prost_build::{Comments, Method, Service};
use quote::{ToTokens, quote};
use syn::{Attribute, FnArg, Item, ItemMod, Meta, ReceiverKind, TraitItem};

use super::{Tonic, generate};
use crate::diagnostic::Diagnostic;

const MESSAGE: &str = "OncewardProbe";

#[derive(Default)]
pub(crate) struct Probe {
    /// What goes before the name of a message: `super`, by default.
    pub proto_path: String,
    /// The path of the codec that generated code will use, if there is to be any such code.
    pub codec: Option<String>,
    /// If there is to be a client: the user's `client_mod_attribute`s.
    pub client: Option<Vec<Attribute>>,
    pub server: Option<ServerStyle>,
    /// Whether a call's path leaves the package out, under `emit_package(false)`.
    pub omits_package: bool,
}

pub(crate) struct ServerStyle {
    /// The user's `server_mod_attribute`s.
    pub attributes: Vec<Attribute>,
    pub arc_self: bool,
    pub default_stubs: bool,
}

impl Probe {
    /// tonic matches its module attributes against a service's `package`.
    pub fn run(tonic: &Tonic, package: &str) -> Result<Self, Diagnostic> {
        // tonic panics on a setting that is not valid Rust.
        let code = catch_unwind(AssertUnwindSafe(|| generate(tonic.clone(), service(package)))).map_err(|_| {
            Diagnostic::new("the tonic builder cannot generate code with its settings")
                .fix("check that its `proto_path` and `codec_path` are Rust paths, and that its attributes are valid")
        })?;
        if code.trim().is_empty() {
            return Ok(Self::default());
        }
        Self::read(&code).ok_or_else(|| {
            Diagnostic::new("the tonic builder generates code that this release of onceward-build cannot read").fix(
                "upgrade onceward-build, or go back to an earlier tonic-prost-build; a `proto_path` must be a plain path",
            )
        })
    }

    fn read(code: &str) -> Option<Self> {
        let (before_message, _) = code.split_once(&format!("::{MESSAGE}"))?;
        let proto_path = before_message.rsplit(|c: char| c == '<' || c.is_whitespace()).next()?;
        syn::parse_str::<syn::Path>(&format!("{proto_path}::{MESSAGE}")).ok()?;
        let (codec, _) = code.split_once("let codec = ")?.1.split_once("::default()")?;

        let mut probe = Self {
            proto_path: proto_path.to_owned(),
            codec: Some(codec.split_whitespace().collect()),
            omits_package: code.contains("\"/Probe/Probe\""),
            ..Self::default()
        };
        for item in syn::parse_file(code).ok()?.items {
            match item {
                Item::Mod(module) if module.ident == "probe_client" => {
                    probe.client = Some(users_attributes(&module));
                }
                Item::Mod(module) if module.ident == "probe_server" => {
                    probe.server = Some(ServerStyle::of(&module)?);
                }
                _ => return None,
            }
        }
        Some(probe)
    }

    /// A `cfg` that holds whenever the client's module or the server's is compiled, if both have one.
    pub fn either_module(&self) -> Option<TokenStream> {
        let modules = self.client.iter().chain(self.server.iter().map(|server| &server.attributes));
        let conditions = modules.map(|attributes| {
            let cfgs = attributes.iter().filter_map(|attribute| match &attribute.meta {
                Meta::List(list) if list.path.is_ident("cfg") => Some(&list.tokens),
                _ => None,
            });
            let cfgs: Vec<_> = cfgs.collect();
            (!cfgs.is_empty()).then(|| quote!(all(#(#cfgs),*)))
        });
        let conditions = conditions.collect::<Option<Vec<_>>>()?;
        Some(quote!(#[cfg(any(#(#conditions),*))]))
    }
}

impl ServerStyle {
    fn of(module: &ItemMod) -> Option<Self> {
        let method = module.content.as_ref()?.1.iter().find_map(|item| match item {
            Item::Trait(server) => match server.items.first()? {
                TraitItem::Fn(method) => Some(method),
                _ => None,
            },
            _ => None,
        })?;
        Some(Self {
            attributes: users_attributes(module),
            arc_self: matches!(
                method.sig.inputs.first()?,
                FnArg::Receiver(receiver) if matches!(receiver.kind, ReceiverKind::Typed(..))
            ),
            default_stubs: method.default.is_some(),
        })
    }
}

fn users_attributes(module: &ItemMod) -> Vec<Attribute> {
    let is_users = |attribute: &&Attribute| {
        matches!(attribute.style, syn::AttrStyle::Outer)
            && !attribute.to_token_stream().to_string().contains("\" Generated ")
    };
    module.attrs.iter().filter(is_users).cloned().collect()
}

fn service(package: &str) -> Service {
    Service {
        name: "Probe".to_owned(),
        proto_name: "Probe".to_owned(),
        package: package.to_owned(),
        comments: Comments::default(),
        options: prost_types::ServiceOptions::default(),
        methods: vec![Method {
            name: "probe".to_owned(),
            proto_name: "Probe".to_owned(),
            comments: Comments::default(),
            input_type: MESSAGE.to_owned(),
            output_type: MESSAGE.to_owned(),
            input_proto_type: MESSAGE.to_owned(),
            output_proto_type: MESSAGE.to_owned(),
            options: prost_types::MethodOptions::default(),
            client_streaming: false,
            server_streaming: false,
        }],
    }
}
