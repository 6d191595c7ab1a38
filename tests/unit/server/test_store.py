import threading

from fewrnet.batch.worker import RuntimeConfig
from fewrnet.server.encrypted_cache import EncryptedCache
from fewrnet.server.store import IDLE_TIMEOUT_SECONDS, DocumentStore
from fewrnet.server.workers import WorkerPool


def test_idle_uploads_are_deleted(tmp_path):
    store = DocumentStore(RuntimeConfig(), tmp_path)
    idle, active = store.add_document("idle"), store.add_document("active")
    idle.last_access_time -= IDLE_TIMEOUT_SECONDS + 1
    store.delete_idle_documents()
    assert (store.get_document(idle.id), list(tmp_path.iterdir())) == (None, [active.directory])


def test_urgent_tasks_start_before_queued_tasks():
    pool, release, order = WorkerPool(1), threading.Event(), []
    pool.submit_task(lambda _: release.wait(), is_urgent=True)
    for index, is_urgent in enumerate((False, True, False, True)):
        pool.submit_task(lambda _, index=index: order.append(index), is_urgent=is_urgent)
    release.set()
    pool.close()
    assert order == [1, 3, 0, 2]


def test_cache_files_are_unreadable_without_secret(tmp_path):
    (cache := EncryptedCache(tmp_path)).put("page 1", b"decrypted page")
    [path] = tmp_path.iterdir()
    assert cache.get("page 1") == b"decrypted page" and b"decrypted" not in path.read_bytes()
    assert cache.get("page 2") is None and EncryptedCache(tmp_path).get("page 1") is None
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.get("page 1") is None
