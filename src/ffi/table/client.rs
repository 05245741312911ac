//! A worker's tables.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::spec::pslite_table_spec;
use crate::base::error::{Error, Result};
use crate::ffi::arguments::{
    array, c_text, null_argument, required, required_output, required_text, store, writable,
};
use crate::ffi::node::pslite_node;
use crate::ffi::shared_node::SharedNode;
use crate::ffi::status::{guard, pslite_status};
use crate::table::{Client, Dense, Table};

/// A worker's access to tables. A worker has one.
pub struct pslite_tables {
    client: Client,
    shared: Arc<SharedNode>,
}

enum Opened {
    Rows(Table),
    Dense(Dense),
}

/// A table of rows by id, or a dense parameter. The calls for a dense one ignore `ids` and `id_count`.
pub struct pslite_table {
    opened: Opened,
    shared: Arc<SharedNode>,
}

/// # Safety
/// The pointer is null, or a live handle.
unsafe fn call_tables(
    tables: *const pslite_tables,
    body: impl FnOnce(&pslite_tables) -> Result<()>,
) -> pslite_status {
    guard(|| {
        // SAFETY: as the caller promises.
        let handle = unsafe { required(tables, "tables") }?;
        handle.shared.node.birth().check()?;
        handle.shared.reporting(|| body(handle))
    })
}

/// # Safety
/// The pointer is null, or a live handle.
unsafe fn call_table(table: *const pslite_table, body: impl FnOnce(&Opened) -> Result<()>) -> pslite_status {
    guard(|| {
        // SAFETY: as the caller promises.
        let handle = unsafe { required(table, "table") }?;
        handle.shared.node.birth().check()?;
        handle.shared.reporting(|| body(&handle.opened))
    })
}

/// # Safety
/// The pointer is null, or from `Box::into_raw` and not used again.
unsafe fn free<T>(handle: *mut T) {
    guard(|| {
        // SAFETY: as the caller promises.
        drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
        Ok(())
    });
}

/// Gives a worker that has started access to tables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_new(
    node: *mut pslite_node,
    tables: *mut *mut pslite_tables,
) -> pslite_status {
    // SAFETY: the handle is live, and the output is writable.
    guard(|| unsafe {
        let (output, shared) = (required_output(tables, "tables")?, pslite_node::share(node)?);
        output.write(Box::into_raw(Box::new(pslite_tables { client: Client::new(&shared.node)?, shared })));
        Ok(())
    })
}

/// Has the servers write all tables to the checkpoint of this name, which is no path. One worker's call is enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_save(
    tables: *mut pslite_tables,
    name: *const c_char,
) -> pslite_status {
    // SAFETY: the handle is live, and the name is a C string.
    unsafe { call_tables(tables, |handle| handle.client.save(&required_text(name, "name")?)) }
}

/// Replaces the rows of each table that this checkpoint has. After an error, nothing has changed. If there is no such
/// checkpoint, `was_found` is set to false, and where that is null it is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_load(
    tables: *mut pslite_tables,
    name: *const c_char,
    was_found: *mut bool,
) -> pslite_status {
    // SAFETY: the handle is live, the name is a C string, and the output is null or writable.
    unsafe {
        call_tables(tables, |pslite_tables { client, .. }| {
            match (required_text(name, "name")?, was_found.is_null()) {
                (name, true) => client.load(&name),
                (name, false) => client.load_if_exists(&name).map(|exists| was_found.write(exists)),
            }
        })
    }
}

/// Is shown a checkpoint's name, which is valid during the call.
pub type pslite_checkpoint_visitor = Option<unsafe extern "C" fn(context: *mut c_void, name: *const c_char)>;

/// Shows `visit` the checkpoint of each time that the tables have fallen back to one, the earliest first, before it returns. The
/// pushes since that checkpoint were then undone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_fallbacks(
    tables: *mut pslite_tables,
    visit: pslite_checkpoint_visitor,
    context: *mut c_void,
) -> pslite_status {
    // SAFETY: the handle is live, the visitor takes its context, and each name outlives its call.
    unsafe {
        call_tables(tables, |handle| {
            let visit = visit.ok_or_else(|| null_argument("visit"))?;
            handle.client.fallbacks()?.iter().for_each(|name| visit(context, c_text(name).as_ptr()));
            Ok(())
        })
    }
}

/// Says that this worker pushes no more, so that tables with a bound on staleness stop waiting for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_close(tables: *mut pslite_tables) -> pslite_status {
    // SAFETY: the handle is live.
    unsafe { call_tables(tables, |handle| handle.client.close()) }
}

/// Gives the handle up. The tables that it has opened stay usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_free(tables: *mut pslite_tables) {
    // SAFETY: the handle came from `pslite_tables_new`, and is not used again.
    unsafe { free(tables) }
}

/// Opens a table. The first worker to do so makes it, and the others must state the same spec.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_open(
    tables: *mut pslite_tables,
    name: *const c_char,
    spec: *const pslite_table_spec,
    table: *mut *mut pslite_table,
) -> pslite_status {
    // SAFETY: the handle is live, the name is a C string, the spec is readable, and the output is writable.
    unsafe {
        call_tables(tables, |pslite_tables { client, shared }| {
            let (output, name) = (required_output(table, "table")?, required_text(name, "name")?);
            let spec = required(spec, "spec")?.read()?;
            let opened = match spec.shape {
                Some(_) => Opened::Dense(client.dense(&name, &spec)?),
                None => Opened::Rows(client.table(&name, &spec)?),
            };
            output.write(Box::into_raw(Box::new(pslite_table { opened, shared: shared.clone() })));
            Ok(())
        })
    }
}

/// Writes a row for each id to `rows`, which has exactly that many values. Ids may come in any order, and may repeat.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_pull(
    table: *mut pslite_table,
    ids: *const i64,
    id_count: usize,
    rows: *mut f32,
    value_count: usize,
) -> pslite_status {
    // SAFETY: the handle is live, and the arrays have these lengths.
    unsafe {
        call_table(table, |opened| {
            let rows = writable(rows, value_count, "rows")?.as_mut();
            match opened {
                Opened::Rows(table) => table.pull(array(ids, id_count, "ids")?, rows),
                Opened::Dense(dense) => dense.pull(rows),
            }
        })
    }
}

/// Takes one step of the optimiser, with a row of gradients for each id. Those of a repeated id are summed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_push(
    table: *mut pslite_table,
    ids: *const i64,
    id_count: usize,
    gradients: *const f32,
    value_count: usize,
) -> pslite_status {
    // SAFETY: the handle is live, and the arrays have these lengths.
    unsafe {
        call_table(table, |opened| {
            let gradients = array(gradients, value_count, "gradients")?;
            match opened {
                Opened::Rows(table) => table.push(array(ids, id_count, "ids")?, gradients),
                Opened::Dense(dense) => dense.push(gradients),
            }
        })
    }
}

/// Overwrites the values of rows. That is no step, and leaves the optimiser's state alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_set(
    table: *mut pslite_table,
    ids: *const i64,
    id_count: usize,
    rows: *const f32,
    value_count: usize,
) -> pslite_status {
    // SAFETY: the handle is live, and the arrays have these lengths.
    unsafe {
        call_table(table, |opened| {
            let rows = array(rows, value_count, "rows")?;
            match opened {
                Opened::Rows(table) => table.set(array(ids, id_count, "ids")?, rows),
                Opened::Dense(dense) => dense.set(rows),
            }
        })
    }
}

/// Sets the learning rate of the later pushes through this handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_set_lr(table: *mut pslite_table, lr: f64) -> pslite_status {
    // SAFETY: the handle is live.
    unsafe {
        call_table(table, |opened| match opened {
            Opened::Rows(table) => table.set_lr(lr),
            Opened::Dense(dense) => dense.set_lr(lr),
        })
    }
}

/// Gives the number of rows that the servers keep of a table that is not dense.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_count_rows(table: *mut pslite_table, rows: *mut u64) -> pslite_status {
    // SAFETY: the handle is live, and the output is null or writable.
    unsafe {
        call_table(table, |opened| match opened {
            Opened::Rows(table) => table.count_rows().map(|count| store(rows, count)),
            Opened::Dense(_) => Err(Error::misuse("a dense parameter has no rows to count")),
        })
    }
}

/// Gives the number of steps that a table has taken, with those of a checkpoint that was loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_count_steps(
    table: *mut pslite_table,
    steps: *mut u64,
) -> pslite_status {
    // SAFETY: the handle is live, and the output is null or writable.
    unsafe {
        call_table(table, |opened| match opened {
            Opened::Rows(table) => table.count_steps().map(|count| store(steps, count)),
            Opened::Dense(dense) => dense.count_steps().map(|count| store(steps, count)),
        })
    }
}

/// Gives the handle up. The servers keep the table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_table_free(table: *mut pslite_table) {
    // SAFETY: the handle came from `pslite_table_open`, and is not used again.
    unsafe { free(table) }
}
