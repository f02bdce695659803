"""Memory that is faulted in again and again by a thread, beside memory that is kept from the script's first moment."""

kept = bytearray(40 << 20)  # keeps

import threading  # noqa: E402


class Größe:
    def churn(self) -> None:
        for _ in range(5):
            len(b"x" * (40 << 20))  # allocates


worker = threading.Thread(target=lambda: Größe().churn())
worker.start()
worker.join()
