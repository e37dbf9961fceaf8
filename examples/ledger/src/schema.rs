//! The tables of `schema.sql`, for diesel. onceward keeps its records in tables of its own.

diesel::table! {
    accounts (tenant, name) {
        tenant -> Text,
        name -> Text,
        balance -> BigInt,
    }
}

diesel::table! {
    transfers (tenant, id) {
        tenant -> Text,
        id -> Text,
        from_account -> Text,
        to_account -> Text,
        amount -> BigInt,
        /// A JSON object.
        labels -> Text,
    }
}
