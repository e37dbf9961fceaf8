CREATE TABLE IF NOT EXISTS accounts (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    balance BIGINT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE IF NOT EXISTS transfers (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    from_account TEXT NOT NULL,
    to_account TEXT NOT NULL,
    amount BIGINT NOT NULL,
    labels TEXT NOT NULL,
    PRIMARY KEY (tenant, id)
);
