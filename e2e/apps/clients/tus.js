// Uploads each text with tus-js-client, and prints the address that it got.
//
// Usage: node tus.js <port> <text>...

import { Upload } from 'tus-js-client';

const [port, ...texts] = process.argv.slice(2);
for (const text of texts) {
  await new Promise((onSuccess, onError) => {
    const upload = new Upload(Buffer.from(text), {
      endpoint: `http://127.0.0.1:${port}/files`,
      retryDelays: null, // a retry would hide a refusal
      onUploadUrlAvailable: () => console.log(upload.url),
      onSuccess,
      onError,
    });
    upload.start();
  });
}
