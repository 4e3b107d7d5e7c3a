"""What people read and other programs open: text, HTML, traces and the vendor's folders."""
