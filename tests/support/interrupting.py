"""Stops a training run as Ctrl-C would."""

from stepgrid.recipes import _loop


def interrupt_each_save(monkeypatch):
    save = _loop._save

    def stop(trainer, folder, step, *rest, **options):
        save(trainer, folder, step, *rest, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(_loop, "_save", stop)
