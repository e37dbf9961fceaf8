//! Learns how the user's tonic builder is set up from what it generates for a one-method service,
//! since it has no getters.

use prost_build::{Comments, Method, Service};
use quote::ToTokens;
use syn::{Attribute, FnArg, Item, ItemMod, ReceiverKind, TraitItem};

use super::{Tonic, generate};

const MESSAGE: &str = "OncewardProbe";

pub(super) struct Probe {
    /// What goes before the name of a message: `super`, by default.
    pub proto_path: String,
    pub client: bool,
    pub server: Option<ServerStyle>,
}

pub(super) struct ServerStyle {
    /// The user's `server_mod_attribute`s.
    pub attributes: Vec<Attribute>,
    pub arc_self: bool,
    pub default_stubs: bool,
}

impl Probe {
    /// `None` if the builder generates neither client nor server.
    pub fn run(tonic: &Tonic, package: &str) -> Option<Self> {
        let code = generate(tonic.clone(), service(package));
        let modules = syn::parse_file(&code).ok()?.items;
        let module = |suffix: &str| {
            modules.iter().find_map(|item| match item {
                Item::Mod(module) if module.ident.to_string().ends_with(suffix) => Some(module),
                _ => None,
            })
        };
        Some(Self {
            proto_path: path_before(&code, &format!("::{MESSAGE}"))?.to_owned(),
            client: module("_client").is_some(),
            server: module("_server").and_then(ServerStyle::of),
        })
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
        let is_users = |attribute: &&Attribute| {
            matches!(attribute.style, syn::AttrStyle::Outer)
                && !attribute.to_token_stream().to_string().contains("Generated server")
        };
        Some(Self {
            attributes: module.attrs.iter().filter(is_users).cloned().collect(),
            arc_self: matches!(
                method.sig.inputs.first()?,
                FnArg::Receiver(receiver) if matches!(receiver.kind, ReceiverKind::Typed(..))
            ),
            default_stubs: method.default.is_some(),
        })
    }
}

/// The path of the codec that generated code will use; empty if there is to be no such code.
pub(crate) fn codec(tonic: &Tonic) -> String {
    let code = generate(tonic.clone(), service(""));
    let codec = code.split_once("let codec = ").and_then(|(_, rest)| rest.split_once("::default()"));
    codec.map_or("", |(path, _)| path).split_whitespace().collect()
}

fn path_before<'a>(code: &'a str, end: &str) -> Option<&'a str> {
    let (before, _) = code.split_once(end)?;
    before.rsplit(|c: char| c == '<' || c.is_whitespace()).next()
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
